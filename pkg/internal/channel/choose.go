package channel

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/blang/semver/v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/resolve"
	"github.com/psm-project/psm/pkg/internal/state"
)

// Facts is all that the choice of one component's next release depends on.
type Facts struct {
	Now       time.Time
	Namespace string
	Channel   *Channel
	Within    Range
	Policy    desired.Policy
	// Running is nil for a first install. TakenWithin is the spec's range when psm took that release.
	Running     *Release
	TakenWithin string
	Releases    state.Releases
	Operators   Operators
	// KubeVersion is empty without a cluster. MinKubeVersions has, by release, what only the pulled bundles have told.
	KubeVersion     string
	MinKubeVersions map[string]string
	// Unusable names the releases whose bundle psm has refused, or cannot pull.
	Unusable []string
	// NeededAPI, unless zero, is the API that psm installs the component for.
	NeededAPI resolve.API
}

// Choice is the release to take next.
type Choice struct {
	// Next is nil if there is none. Reason and Message then say why, and Reason is empty at the end of the channel or the range.
	Next    *Entry
	Reason  health.Reason
	Message string
	// Requested is set if an edit of the range has excluded the running version.
	Requested bool
	// NeedsApproval says why Next waits for a person, whatever the policy is.
	NeedsApproval string
	// RecheckAt is when the passing of time alone changes the choice, or zero.
	RecheckAt time.Time
}

// Choose picks the next release. It leaves approvals, ages and windows to the gates, and only prefers a release that will pass them.
func Choose(f Facts) Choice {
	if f.Running == nil {
		none := fmt.Sprintf("the channel %s has no release within the range %q", f.Channel.Name, f.Within)
		return f.among(f.Channel.Installable(f.Within), Choice{Reason: health.NoRelease, Message: none})
	}
	isOutside := !f.Within.Contains(f.Running.Version)
	c := Choice{Requested: isOutside && f.TakenWithin != f.Within.String(), Message: f.Channel.WhyLast(f.Running, f.Within)}
	isAtEndOfRange := len(f.Channel.Successors(f.Running, Range{})) > 0
	if highest := f.Channel.highest(); isOutside || highest == nil || (highest.Version.Compare(f.Running.Version) != 0 && !isAtEndOfRange) {
		c.Reason = health.NoRelease
	}
	successors := f.Channel.Successors(f.Running, f.Within)
	if len(successors) == 0 && c.Requested {
		return f.lower(c)
	}
	direct := f.among(successors, c)
	if direct.Reason == health.RolledBack {
		if beyond := f.among(f.beyondRejected(successors), c); beyond.Next != nil {
			beyond.NeedsApproval = "only a release that was rolled back leads to it"
			return beyond
		}
	}
	if direct.Next != nil && direct.Next.Constraint != "" {
		direct.NeedsApproval = "psm cannot check its constraint: " + direct.Next.Constraint
	}
	return direct
}

// lower tries one release only. Otherwise a failure would lead further and further down.
func (f Facts) lower(c Choice) Choice {
	lower := slices.DeleteFunc(f.Channel.Installable(f.Within), func(e *Entry) bool { return e.Version.Compare(f.Running.Version) >= 0 })
	if at := slices.IndexFunc(lower, func(e *Entry) bool { return f.Releases.IsRejected(e.Name) }); at >= 0 {
		lower = lower[:at+1]
	}
	f.Policy.MinAge = 0
	return f.among(lower, c)
}

// beyondRejected lists the releases that follow the rejected ones among the successors, directly or through other rejected ones.
func (f Facts) beyondRejected(successors []*Entry) []*Entry {
	reached := slices.Clone(successors)
	for i := 0; i < len(reached); i++ {
		if f.Releases.IsRejected(reached[i].Name) {
			next := f.Channel.Successors(reached[i].Release, f.Within)
			reached = append(reached, slices.DeleteFunc(next, func(e *Entry) bool { return slices.Contains(reached, e) })...)
		}
	}
	return f.Channel.preferred(func(e *Entry) bool { return slices.Contains(reached[len(successors):], e) })
}

// among picks from candidates in the order of preference. If none can be taken, it explains the first, unless another was rolled back.
func (f Facts) among(candidates []*Entry, c Choice) Choice {
	var fit []*Entry
	for _, e := range slices.Backward(candidates) {
		switch reason, why := f.unfit(e); {
		case reason == "":
			fit = slices.Insert(fit, 0, e)
		case c.Reason != health.RolledBack || reason == health.RolledBack:
			c.Reason, c.Message = reason, fmt.Sprintf("psm passes over %s, because %s", e.Version, why)
		}
	}
	if len(fit) == 0 {
		return c
	}
	c.Reason, c.Message = "", ""
	c.Next, c.RecheckAt = f.oldEnough(fit)
	if at := slices.IndexFunc(fit, f.isApproved); at >= 0 {
		c.Next = fit[at] // a newer release must not void an approval that waits for its window
	}
	return c
}

// isApproved is false for a release that a check holds. If the catalog names no digest, the digest that psm has seen counts.
func (f Facts) isApproved(e *Entry) bool {
	digest := cmp.Or(ShortImageDigest(desired.ImageDigest(e.Image)), cmp.Or(f.Releases.Sighting(e.Name), &desired.Sighting{}).Digest)
	isInSpec := f.Policy.Approved != "" && ShortImageDigest(f.Policy.Approved) == digest
	return (isInSpec || f.Releases.Approval.Name == e.Name) && !slices.Contains(f.Releases.Held, e.Name)
}

func (f Facts) unfit(e *Entry) (health.Reason, string) {
	if f.Releases.IsRejected(e.Name) {
		return health.RolledBack, "it was rolled back; psm history has the cause, and psm retry tries it again"
	}
	if slices.Contains(f.Unusable, e.Name) {
		return health.BundleUnusable, "its bundle cannot be used"
	}
	if least := cmp.Or(f.MinKubeVersions[e.Name], e.MinKubeVersion); NeedsNewerKubernetes(least, f.KubeVersion) {
		return health.KubernetesTooOld, fmt.Sprintf("it needs Kubernetes %s, and the cluster has %s", least, f.KubeVersion)
	}
	if f.Running == nil && f.NeededAPI != (resolve.API{}) && !slices.Contains(e.Provides, f.NeededAPI) {
		return health.HeldByDependent, "it lacks the API " + f.NeededAPI.String()
	}
	if objection := f.Operators.objection(f.Namespace, f.Channel, f.Running, e.Release); objection != "" {
		return health.HeldByDependent, objection
	}
	return "", ""
}

// NeedsNewerKubernetes is false if either version is unknown. Like OLM, it ignores a distribution's suffix, which would count as a prerelease.
func NeedsNewerKubernetes(least, actual string) bool {
	release, _, _ := strings.Cut(actual, "-")
	needed, neededErr := semver.ParseTolerant(least)
	present, presentErr := semver.ParseTolerant(release)
	return neededErr == nil && presentErr == nil && present.LT(needed)
}

// oldEnough returns the most preferred release that has reached minAge, or else the first that will, so that a busy channel still moves.
func (f Facts) oldEnough(fit []*Entry) (next *Entry, recheckAt time.Time) {
	if f.Running == nil || f.Policy.MinAge == 0 {
		return fit[0], recheckAt
	}
	flawed := f.Channel.flawed()
	dueAt := func(e *Entry) time.Time {
		seen := cmp.Or(f.Releases.Sighting(e.Name), &desired.Sighting{Time: metav1.NewTime(f.Now)}).Time
		if flawed[e.Name] && !flawed[fit[0].Name] {
			return seen.Add(2 * f.Policy.MinAge) // the publisher has withdrawn the release, so its replacement gets the time to come of age
		}
		return seen.Add(f.Policy.MinAge)
	}
	for _, e := range fit {
		due := dueAt(e)
		if !due.After(f.Now) {
			return e, recheckAt
		}
		if recheckAt.IsZero() || due.Before(recheckAt) {
			recheckAt = due
		}
		if flawed[e.Name] == flawed[fit[0].Name] && (next == nil || due.Before(dueAt(next))) {
			next = e
		}
	}
	return next, recheckAt
}

// Above lists the channel's releases with a higher version than a release: its successors first, and then the others from the lowest.
func (c *Channel) Above(running *Release) (seen []desired.Sighting) {
	others := slices.DeleteFunc(slices.Clone(c.Entries), func(e *Entry) bool { return e.Version.Compare(running.Version) <= 0 || e.Follows(running) })
	slices.SortStableFunc(others, func(a, b *Entry) int { return a.Version.Compare(b.Version) })
	for _, e := range append(c.Successors(running, Range{}), others...) {
		seen = append(seen, desired.Sighting{Name: e.Name, Version: e.Version.String(), Digest: ShortImageDigest(desired.ImageDigest(e.Image))})
	}
	return seen
}

// ShortImageDigest is the form in which a Sighting has a digest.
func ShortImageDigest(digest string) string {
	return desired.ShortDigest(strings.TrimPrefix(digest, "sha256:"))
}

// Deprecations has the publisher's messages about a package, a channel and the release with a name.
func Deprecations(p *Package, c *Channel, release string) (messages []string) {
	add := func(subject, message string) {
		if message != "" {
			messages = append(messages, subject+" is deprecated: "+strings.TrimSpace(message))
		}
	}
	add("the package "+p.Name, p.Deprecation)
	add("the channel "+c.Name, c.Deprecation)
	add("the release "+release, cmp.Or(p.Releases[release], &Release{}).Deprecation)
	return messages
}
