package image

import (
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
)

// canonical spells a name or a scope in one way, so that another spelling of a host escapes no rule.
func canonical(scope string) string {
	host, path, hasPath := strings.Cut(scope, "/")
	host = strings.TrimSuffix(strings.Replace(strings.TrimSuffix(strings.ToLower(host), ":443"), ".:", ":", 1), ".")
	if host == name.DefaultRegistry || host == "registry-1.docker.io" {
		host = "docker.io"
	}
	if !hasPath {
		return host
	}
	return host + "/" + path
}

func repositoryOf(reference name.Reference) string { return canonical(reference.Context().Name()) }

// fullNameOf is the repository with the tag or the digest.
func fullNameOf(reference name.Reference) string {
	if _, isTag := reference.(name.Tag); isTag {
		return repositoryOf(reference) + ":" + reference.Identifier()
	}
	return repositoryOf(reference) + "@" + reference.Identifier()
}

// match compares an image with one of OpenShift's scopes: *.DOMAIN, a host, a path below a host, or one image. The rank is 0 if the
// scope does not include the image, and is higher for a more specific scope. rest is the part of the repository below the scope.
func match(scope string, reference name.Reference) (rank int, rest string) {
	const aboveWildcards = 1 << 16
	scope = canonical(scope)
	repository := repositoryOf(reference)
	if strings.HasPrefix(scope, "*.") {
		if host, path, _ := strings.Cut(repository, "/"); strings.HasSuffix(hostOf(host), scope[1:]) {
			return len(scope), "/" + path
		}
		return 0, ""
	}
	if rest, found := strings.CutPrefix(repository, scope); found && (rest == "" || rest[0] == '/') {
		return aboveWildcards + len(scope), rest
	}
	if scope == fullNameOf(reference) {
		return aboveWildcards + len(scope), ""
	}
	return 0, ""
}

// mostSpecific returns the rules that share the most specific scope which includes an image.
func mostSpecific[Rule any](rules []Rule, scopeOf func(Rule) string, reference name.Reference) []Rule {
	var found []Rule
	highest := 1
	for _, rule := range rules {
		switch rank, _ := match(scopeOf(rule), reference); {
		case rank > highest:
			found, highest = []Rule{rule}, rank
		case rank == highest:
			found = append(found, rule)
		}
	}
	return found
}

func inAny(scopes []string, reference name.Reference) bool {
	return len(mostSpecific(scopes, func(scope string) string { return scope }, reference)) > 0
}
