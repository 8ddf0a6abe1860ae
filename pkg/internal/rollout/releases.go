package rollout

import (
	"cmp"
	"slices"

	"github.com/psm-project/psm/pkg/internal/channel"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/state"
)

// mostSightings bounds a record. A release beyond the bound counts as seen once there is room, or once it is next.
const mostSightings = 100

// offerIsOutdated reports whether the offer was chosen while another revision was in force. The next choice is on its way.
// psm apply chooses once for each rollout.
func (f Facts) offerIsOutdated() bool {
	return f.Following != nil && !f.Policy.EndsEarly && f.Following.From != digestOf(f.Record.Target())
}

// noteReleases has a record remember the channel or the tag, and when psm first saw each release that it has yet to take.
func (f Facts) noteReleases(record *state.Record) {
	target, releases := record.Target(), &record.Releases
	if target != nil && f.Offer != nil && f.Offer.Entry.Digest == target.Digest {
		target.Location, target.Release = f.Offer.Entry.Location, f.Offer.Entry.Release
		if target.Image == f.Offer.Entry.Image {
			target.SignedBy = cmp.Or(f.Offer.Entry.SignedBy, target.SignedBy)
		}
	}
	if f.Following != nil && f.Offer != nil && f.Offer.Entry.Location != "" {
		releases.Declared = f.declared()
	}
	if f.Following == nil || f.offerIsOutdated() {
		return
	}
	if f.Following.Channel != "" && f.Next().Name != releases.Due.Name {
		releases.Due = state.Due{}
	}
	releases.Channel = cmp.Or(f.Following.Channel, releases.Channel)
	f.noteSightings(releases, target)
}

// noteSightings adds the releases that are new, and drops those that the revision in force has passed. target may be nil.
func (f Facts) noteSightings(releases *state.Releases, target *state.Revision) {
	isAhead := func(s desired.Sighting) bool {
		isListed := slices.ContainsFunc(f.Following.Seen, func(listed desired.Sighting) bool { return listed.Name == s.Name })
		return isListed || target == nil || (s.Name != target.ReleaseName() && !IsLower(s.Version, target.Version))
	}
	releases.Seen = slices.DeleteFunc(slices.Clone(releases.Seen), func(s desired.Sighting) bool { return !isAhead(s) })
	for _, seen := range f.Following.Seen {
		seen.Time = stamp(f.Now)
		switch known := releases.Sighting(seen.Name); {
		case known == nil && (len(releases.Seen) < mostSightings || seen.Name == f.Next().Name || len(f.Following.Seen) == 1):
			releases.Seen = append(releases.Seen, seen)
		case known == nil || seen.Digest == "":
		case known.Digest == "":
			known.Digest = seen.Digest
		case known.Digest != seen.Digest:
			*known = seen // other content under the same name starts the time anew
		}
	}
}

// noteHeld has a record remember that the offer was refused although it is approved, so that a release with a fix gets its turn.
func (f Facts) noteHeld(record *state.Record) {
	held, name := record.Releases.Held, f.Offer.Entry.Release.Name
	if name != "" && f.approver(*record) != "" && !slices.Contains(held, name) {
		record.Releases.Held = append(slices.Clip(held), name)
	}
}

// holdsRollback reports whether a rollback goes on. After a rollback to another release, the first offer of that release is what the manifests ask for.
func (f Facts) holdsRollback(record *state.Record) bool {
	rollback, target := *record.Rollback, record.Target()
	if f.Offer == nil || f.offerIsOutdated() {
		return true
	}
	if rollback.Offered == "" && target != nil && target.CSV == f.Offer.Name && target.Digest != f.Offer.Entry.Digest {
		rollback.Offered = f.Offer.Entry.Digest
		record.Rollback = &rollback
	}
	return rollback.Offered == f.Offer.Entry.Digest
}

// reject has a record remember the releases that a rollback to a revision leaves, so that psm does not pick them again.
func reject(record *state.Record, to *state.Revision) {
	rejected := slices.DeleteFunc(slices.Clone(record.Releases.Rejected), func(r state.Rejection) bool {
		return r.Name == to.ReleaseName() || (IsLower(r.Version, to.Version) && IsLower(to.Version, record.Target().Version))
	})
	for _, entry := range record.History {
		left := state.Rejection{Name: entry.Release.Name, Version: entry.Version, From: record.InForce}
		isLeft := entry.Number == record.InForce || (entry.Number > to.Number && entry.Number < record.InForce)
		if isLeft && left.Name != "" && left.Name != to.ReleaseName() && !(state.Releases{Rejected: rejected}).IsRejected(left.Name) {
			rejected = append(rejected, left)
		}
	}
	record.Releases.Rejected = rejected
}

// IsLower compares two versions of a history. It is false if either cannot be parsed.
func IsLower(a, b string) bool {
	first, firstErr := channel.ParseVersion(a, "")
	second, secondErr := channel.ParseVersion(b, "")
	return firstErr == nil && secondErr == nil && first.Compare(second) < 0
}
