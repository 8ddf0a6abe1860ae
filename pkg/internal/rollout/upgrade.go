package rollout

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "github.com/psm-project/psm/pkg/api/v1alpha1"
	"github.com/psm-project/psm/pkg/internal/channel"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/text"
)

// isUpgrade reports whether a candidate brings another bundle to an operator that is installed. A change of config alone is no upgrade.
func (f Facts) isUpgrade(c Candidate) bool {
	if c.Rollback || !f.Offer.Entry.Bundle {
		return false
	}
	target, offered := f.Record.Target(), f.Offer.Entry.BundleDigest()
	switch isLive := f.live(f.Offer.Name) != nil; {
	case target == nil:
		return !isLive && c.Predecessor != ""
	case target.CSV == f.Offer.Name:
		return target.BundleDigest() != "" && offered != "" && target.BundleDigest() != offered
	case !isLive:
		return true
	}
	// The offer goes back to the release that still serves, or takes over someone else's successor. Other content under such a name is an upgrade.
	served := f.Record.LastOf(f.Offer.Name)
	return served != nil && served.BundleDigest() != offered
}

// OfferIsDeclared reports whether the spec names the very bundle. Otherwise psm has picked it, or a moved tag has brought it.
func (f Facts) OfferIsDeclared() bool {
	offered := f.Offer.Entry
	return offered.Release == (desired.Release{}) && (offered.Location == "" || f.declared().Digest == offered.BundleDigest())
}

// declared returns what the offer's tag stands for without a move: the image in force if it came by that tag, or else the first image seen.
func (f Facts) declared() state.Declared {
	offered, stored, target := f.Offer.Entry, f.Record.Releases.Declared, cmp.Or(f.Record.Target(), &state.Revision{})
	// A revision that an earlier psm stored has no location, so its tag may have moved since.
	mayBeSameTag := target.Location == "" && stored.Location == "" && target.Release.Name == "" &&
		desired.ImageRepository(target.Image) == desired.ImageRepository(offered.Image)
	switch {
	case target.Location == offered.Location || mayBeSameTag:
		return state.Declared{Location: offered.Location, Digest: target.BundleDigest()}
	case stored.Location == offered.Location:
		return stored
	}
	return state.Declared{Location: offered.Location, Digest: offered.BundleDigest()}
}

func deferred(reason health.Reason, until time.Time, format string, args ...any) Check {
	return Check{Result: Deferred, Reason: reason, Until: until, Message: fmt.Sprintf(format, args...)}
}

// CheckTurn defers an offer that was chosen from outdated facts, and an upgrade that would not start from a good revision.
// sourceIsCurrent is false while the spec or its bundle cannot be read.
func (f Facts) CheckTurn(c Candidate, sourceIsCurrent bool) Check {
	target := f.Record.Target()
	switch {
	case c.Rollback || target == nil:
		return Check{}
	case f.offerIsOutdated():
		return Check{Result: Deferred}
	case !f.isUpgrade(c) || (f.OfferIsDeclared() && f.Lifetime == nil):
		return Check{}
	case !sourceIsCurrent: // the offer is left from an earlier spec, whose policy is lost
		return Check{Result: Deferred}
	case f.OfferIsDeclared():
		return Check{}
	case f.WritesSuspended && f.Following != nil:
		return deferred(health.PauseRequested, time.Time{}, "%s waits, because psm is paused or only observes", f.Offer.Number)
	case f.Offer.Entry.Release.Name == "" || f.Next().Requested:
		return Check{}
	case target.Outcome == state.Good:
		return f.checkHandover(c)
	}
	// Without a rollback, only a person can get an operator past a revision that never becomes good.
	due := target.Time.Add(f.Policy.Deadline)
	if f.approver(c.Record) != "" && f.Health.Seen && f.Health.RolledOutSince.IsZero() && !f.MayRollBack(f.Record) {
		if !f.Now.Before(due) {
			return Check{}
		}
		check := deferred(health.NotGoodYet, due, "%s waits until %s is good, or until %s", f.Offer.Number, target.Version, due.UTC().Format(time.RFC3339))
		check.RetryAt = due
		return check
	}
	return deferred(health.NotGoodYet, time.Time{}, "%s waits until %s is good", f.Offer.Number, target.Version)
}

// checkHandover defers a release until the last upgrade or rollback has left only one CSV. The release could not start before,
// so its deadline would have psm reject a release that it has never tried, and then the next.
func (f Facts) checkHandover(c Candidate) Check {
	for _, csv := range f.Record.CSVs {
		if csv.Name != f.Record.Target().CSV && csv.Name != f.Offer.Name && f.live(csv.Name) != nil && f.approver(c.Record) == "" {
			return deferred(health.NotGoodYet, time.Time{}, "%s waits until the CSV %s is gone", f.Offer.Number, csv.Name)
		}
	}
	return Check{}
}

// Next is zero unless psm has picked a release from a catalog.
func (f Facts) Next() desired.NextRelease {
	return *cmp.Or(cmp.Or(f.Following, &desired.Following{}).Next, &desired.NextRelease{})
}

// approver returns who has approved the offer's bundle, or "".
func (f Facts) approver(record state.Record) string {
	switch f.Offer.Entry.BundleDigest() {
	case "":
	case record.Releases.Approval.Digest:
		return record.Releases.Approval.By
	case f.Policy.Approved:
		return "spec.rollout.approved"
	}
	return ""
}

// CheckWait defers an upgrade until it is approved, old enough, and in a window. newRights has what the upgrade would gain.
func (f Facts) CheckWait(c Candidate, newRights []string) Check {
	isDeclared := f.Offer != nil && f.OfferIsDeclared()
	// A user's fix for a revision that does not work belongs to the rollout that has begun.
	isFix := isDeclared && f.Health.Seen && f.Health.RolledOutSince.IsZero() && cmp.Or(f.Record.Target(), &state.Revision{}).Outcome == state.RollingOut
	if !f.isUpgrade(c) || isFix {
		return Check{}
	}
	version, approver, earliest := f.Offer.Number, f.approver(c.Record), f.Now
	if why := f.whyApproval(newRights); !isDeclared && why != "" && approver == "" {
		return deferred(health.AwaitingApproval, time.Time{}, "%s waits for psm approve -n %s %s --version %[1]s, because %[4]s",
			version, f.Record.Namespace, f.Record.Name, text.Join("; ", why, f.Next().Lacks))
	}
	if !isDeclared && (!c.Downgrade || !f.Next().Requested) && f.Policy.MinAge > 0 {
		earliest = cmp.Or(c.Record.Releases.Sighting(f.Offer.Entry.ReleaseName()), &desired.Sighting{Time: metav1.NewTime(f.Now)}).Time.Add(f.Policy.MinAge)
	}
	isYoung := earliest.After(f.Now)
	if !isYoung {
		earliest = f.Now
	}
	switch opening, err := channel.NextOpening(f.Policy.Windows, earliest); {
	case err != nil:
		return Check{Result: Refuse, Reason: health.ManifestInvalid, Message: "spec.rollout.windows: " + err.Error()}
	case isYoung:
		until := cmp.Or(opening, earliest)
		return deferred(health.AwaitingMinAge, until, "%s waits until %s, because rollout.minAge is %s", version, until.UTC().Format(time.RFC3339), f.Policy.MinAge)
	case !opening.IsZero():
		return deferred(health.AwaitingWindow, opening, "%s waits for the next window, which opens at %s", version, opening.UTC().Format(time.RFC3339))
	case f.Next().Lacks != "":
		return deferred(health.DependencyMissing, time.Time{}, "%s", f.Next().Lacks)
	}
	return Check{ApprovedBy: approver}
}

func (f Facts) whyApproval(newRights []string) string {
	const listedRights = 3
	switch {
	case f.Next().NeedsApproval != "":
		return f.Next().NeedsApproval
	case f.Policy.Approval == api.ApprovalManual:
		return "rollout.approval is Manual"
	case f.Policy.Approval == api.ApprovalNewRights && len(newRights) > 0:
		return "it gains rights: " + strings.Join(text.FirstLines(newRights, listedRights, state.MaxRightBytes), "; ")
	}
	return ""
}
