package image

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
)

// Mirror says where else the images below Source are.
type Mirror struct {
	// Source is a host, a path below a host, or *.DOMAIN. Each of the Locations replaces it in turn.
	Source    string
	Locations []string
	// ForTags and ForDigests say which references the Locations serve.
	ForTags, ForDigests bool
	NeverContactSource  bool
}

// ParseMirror reads SOURCE=MIRROR, which serves both tags and digests.
func ParseMirror(flag string) (Mirror, error) {
	source, mirror, _ := strings.Cut(flag, "=")
	source, mirror = strings.TrimSuffix(source, "/"), strings.TrimSuffix(mirror, "/")
	if domain, isWildcard := strings.CutPrefix(source, "*."); !isPrefix(domain) || !isPrefix(mirror) || (isWildcard && strings.ContainsAny(domain, "/:")) {
		return Mirror{}, errors.New("is not SOURCE=MIRROR; write each as HOST or HOST/PATH, without a scheme, a login or a tag, " +
			"such as registry.example/team=mirror.example/copy")
	}
	return Mirror{Source: source, Locations: []string{mirror}, ForTags: true, ForDigests: true}, nil
}

func isPrefix(prefix string) bool {
	host, path, hasPath := strings.Cut(prefix, "/")
	if _, err := name.NewRegistry(host, name.StrictValidation); err != nil || strings.ContainsAny(host, "*=") {
		return false
	}
	_, err := name.NewRepository("registry.example/team/" + path)
	return !hasPath || (err == nil && !slices.Contains(strings.Split(path, "/"), ""))
}

func (m Mirror) source() string { return m.Source }

// location is a place to pull an image from, or with err a place that psm may not try.
type location struct {
	name     name.Reference
	isMirror bool
	err      error
}

// locations lists the mirrors of the most specific source, and then the source itself.
func (r Reference) locations(access Access) []location {
	serving := func(mirrors []Mirror) []Mirror {
		mirrors = slices.DeleteFunc(slices.Clone(mirrors), func(m Mirror) bool { return (r.IsTag() && !m.ForTags) || (!r.IsTag() && !m.ForDigests) })
		return mostSpecific(mirrors, Mirror.source, r.name)
	}
	var found []location
	for _, mirror := range serving(slices.Concat(access.Mirrors, access.Cluster.Mirrors)) {
		_, rest := match(mirror.Source, r.name)
		for _, prefix := range mirror.Locations {
			at := r.at(prefix + rest)
			if inAny(access.Cluster.Blocked, at.name) {
				at.err = blocked("the cluster's Image configuration lists the mirror in blockedRegistries")
			}
			if !slices.ContainsFunc(found, func(other location) bool { return other.name.Name() == at.name.Name() }) {
				found = append(found, at)
			}
		}
	}
	source := location{name: r.name}
	// No flag lifts NeverContactSource, and it holds for tags even if only digests have a mirror.
	rules := slices.Concat(serving(access.Cluster.Mirrors), mostSpecific(access.Cluster.Mirrors, Mirror.source, r.name))
	if at := slices.IndexFunc(rules, func(m Mirror) bool { return m.NeverContactSource }); at >= 0 {
		advice := "copy the image to a mirror"
		if len(found) == 0 && r.IsTag() {
			advice = "name the image by digest, or add an ImageTagMirrorSet"
		} else if len(found) == 0 {
			advice = "add an ImageDigestMirrorSet"
		}
		source.err = blocked("a mirror set has NeverContactSource for %s; %s", rules[at].Source, advice)
	}
	return append(found, source)
}

// at builds the name from its parts, because a parser would take a host without a dot for a user of Docker Hub.
func (r Reference) at(repository string) location {
	host, path, _ := strings.Cut(repository, "/")
	var options []name.Option
	if isLoopback(hostOf(host)) {
		options = append(options, name.Insecure)
	}
	registry, err := name.NewRegistry(host, options...)
	at := location{name: registry.Repo(path).Digest(r.name.Identifier()), isMirror: true}
	if r.IsTag() {
		at.name = registry.Repo(path).Tag(r.name.Identifier())
	}
	if err != nil || path == "" {
		at.err = &failure{reason: ReasonPullRefused, message: fmt.Sprintf("%q is no repository; correct the mirror", repository)}
	}
	return at
}
