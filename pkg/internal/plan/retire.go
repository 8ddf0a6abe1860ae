package plan

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/prune"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/snapshot"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/subscription"
)

// Retirement is the part of a Plan for what the manifests no longer have.
type Retirement struct {
	// Retires is false if the pass could not look at any of this.
	Retires   bool
	Deletions []Deletion
	// Removals are in the order in which to remove them.
	Removals []Removal
	// RetainedCRDs have outlived their operator, and must accept no write that loses a field.
	RetainedCRDs []state.Item
	// NarrowedRoles are the roles of an operator that does not watch all namespaces, and so must not keep OLM's cluster-wide copies of them.
	NarrowedRoles []state.Item
	// Link, unless nil, must succeed before the record may go.
	Link *Link
}

// Link tells a Subscription which CSV it has. OLM adopts no CSV by itself, and fails the resolution of the whole namespace instead.
type Link struct {
	Subscription *subscription.Subscription
	CSV          *observe.CSV
}

// Schedule says whether and when something is deleted.
type Schedule struct {
	prune.Retirement
	// Now is set if that is to be done in this pass.
	Now bool
}

// Deletion is a live CSV of psm's that has no manifest.
type Deletion struct {
	CSV *observe.CSV
	// Source is where its manifest was last.
	Source string
	Schedule
}

// Removal is an object that the inventory has, and the revision in force does not.
type Removal struct {
	state.Item
	Schedule
	// Revokes is set for a right that psm takes away without --prune.
	Revokes bool
}

// retireComponent is for a component without a manifest. Its CSVs go first, then their objects, and then its record.
func (p *Plan) retireComponent(s *snapshot.Snapshot, c Comparison) {
	p.Retires, p.Timers.Deletions, p.Record = true, nil, p.Record.Clone()
	if lifetime := p.Record.Lifetime; lifetime != nil && s.Offer.DeletionSeen {
		p.Record.Lifetime = &desired.Lifetime{CRD: lifetime.CRD, Keep: s.Offer.Kept, DeletionSeen: true} // the removal may outlast this process
	}
	if s.LetGo && !s.Options.Prune.Observe {
		p.letGo(s)
		return
	}
	p.Record.CSVs = slices.DeleteFunc(p.Record.CSVs, func(entry state.CSV) bool {
		if live := s.Live(entry.Name); isOurs(s, live) {
			p.addDeletion(s, live, slices.ContainsFunc(s.AwaitedManifests, live.Version.Related))
			return false
		}
		return entry.ReplacedBy == "" || s.Offer.RemovalBlocked == "" // a replaced CSV is remembered while its file may come back
	})
	csvsAreGone := len(p.Record.CSVs) == 0
	if s.Options.DryRun {
		csvsAreGone = !slices.ContainsFunc(p.Deletions, func(d Deletion) bool { return d.KeepReason != "" })
	}
	switch {
	case !csvsAreGone:
	case isHandedOver(s) && s.Offer.RemovalBlocked == "" && s.Pause == nil:
		p.Record.Inventory = nil
	default:
		p.addRemovals(s, c, prune.DeletionCandidate{}, nil)
	}
}

const (
	// linkPatience is how long psm waits for OLM to confirm a link. A sync of OLM that began before the link overwrites the whole status.
	linkPatience = 30 * time.Second
	// linkTimer is a key of Timers.Deletions that no CSV has as its name.
	linkTimer = "link to a Subscription"
)

// letGo forgets the operator and deletes nothing. The record stays until a Subscription has been linked, so that a crash does not lose the link.
func (p *Plan) letGo(s *snapshot.Snapshot) {
	var csv *observe.CSV
	for _, entry := range p.Record.CSVs {
		if live := s.Live(entry.Name); snapshot.Serves(live) && (csv == nil || live.Version.Replaces == csv.Name) {
			csv = live
		}
	}
	isLinked := s.Heir != nil && snapshot.Serves(s.Live(s.Heir.InstalledCSV))
	switch since := cmp.Or(s.Timers.Deletions[linkTimer], s.Facts.Now); {
	case isLinked && s.Heir.State == "" && s.Facts.Now.Before(since.Add(linkPatience)):
		p.Timers.Deletions, p.RecheckAt = map[string]time.Time{linkTimer: since}, rollout.Earliest(p.RecheckAt, s.Facts.Now.Add(time.Second))
	case s.Heir == nil || csv == nil || isLinked:
		p.Record.CSVs, p.Record.Inventory = nil, nil
	case s.Pause == nil && !s.Options.DryRun:
		p.Link = &Link{s.Heir, csv}
	}
}

// retireVersions is for what a component has besides the revision in force.
func (p *Plan) retireVersions(s *snapshot.Snapshot, d rollout.Decision, c Comparison) {
	p.Retires, p.Timers.Deletions = true, nil
	current := s.CurrentCSV(d.Record)
	for _, csv := range s.CSVs {
		if csv.Name != current && s.Offer.Manifest(csv.Name) == nil && isOurs(s, csv) {
			p.addDeletion(s, csv, !snapshot.Succeeded(s.Live(current)))
		}
	}
	if c.Revision == nil || (!s.Options.DryRun && (s.Facts.WritesSuspended || d.Next.InForce != d.Record.InForce)) {
		return
	}
	// The last version may need its objects until the revision in force has proved itself.
	rights := rightsOf(s, d.Next, c.Revision)
	hasProvedItself := rights.isGood && rights.isAlone && !s.Facts.Health.RolledOutSince.IsZero()
	p.addRemovals(s, c, prune.DeletionCandidate{OnlyVersion: !hasProvedItself && !s.Options.DryRun}, rights)
	p.NarrowedRoles = rights.narrowedRoles()
}

// isHandedOver reports whether another component's CSV has taken the place of this one's. What that CSV runs on is not psm's to remove.
func isHandedOver(s *snapshot.Snapshot) bool {
	record := s.Facts.Record
	return slices.ContainsFunc(s.CSVs, func(csv *observe.CSV) bool { return !csv.Copied && !isOurs(s, csv) }) ||
		slices.ContainsFunc(record.CSVs, func(entry state.CSV) bool { return entry.ReplacedBy != "" }) ||
		slices.ContainsFunc(record.History, func(entry state.Revision) bool { return s.Components.Get(s.Key(entry.CSV)) != nil })
}

// isOurs needs the record as well as the labels, because labels can be copied, and another instance or a Subscription can take a CSV over.
func isOurs(s *snapshot.Snapshot, csv *observe.CSV) bool {
	if !s.IsLabelled(csv) || s.Facts.Record.CSV(csv.Name) == nil {
		return false
	}
	if slices.ContainsFunc(s.Facts.CSVs, func(fact rollout.CSV) bool { return fact.Name == csv.Name && fact.Subscription != "" }) {
		return false
	}
	if uid := s.Enforced(csv.Name).UID; uid != "" {
		return uid == csv.UID
	}
	return s.Facts.Record.LastOf(csv.Name) != nil
}

func (p *Plan) addDeletion(s *snapshot.Snapshot, csv *observe.CSV, onlyVersion bool) {
	source := cmp.Or(s.Facts.Record.LastOf(csv.Name), &state.Revision{Source: s.Offer.Origin}).Source
	candidate := prune.DeletionCandidate{
		SourcesIncomplete: s.Offer.RemovalBlocked,
		Terminating:       csv.Status.Terminating, OnlyVersion: onlyVersion,
		Permanent: source == desired.EmbeddedSource || s.Facts.Record.CSV(csv.Name).Permanent,
		BeingReplaced: csv.Status.Phase == v1alpha1.CSVPhaseDeleting ||
			slices.ContainsFunc(s.CSVs, func(other *observe.CSV) bool { return other != csv && other.Version.Replaces == csv.Name }),
	}
	if s.Facts.Record.Lifetime == nil {
		candidate.SourcesIncomplete = cmp.Or(s.Offer.RemovalBlocked, s.Components.SourcesIncomplete(source))
	}
	if s.Offer.MovedTo != "" {
		candidate.SourcesIncomplete = fmt.Sprintf("%s now names the namespace %s, and psm moves no operator; if that is meant, delete the CSV yourself",
			source, s.Offer.MovedTo)
	}
	p.Deletions = append(p.Deletions, Deletion{csv, source, p.schedule(s, csv.Name, candidate)})
}

// addRemovals lists the objects that the revision lacks. rights is nil for a component without a manifest.
func (p *Plan) addRemovals(s *snapshot.Snapshot, c Comparison, candidate prune.DeletionCandidate, rights *rights) {
	if candidate.SourcesIncomplete = s.Offer.RemovalBlocked; c.Revision != nil && c.Revision.Bundle == nil {
		candidate.SourcesIncomplete, rights = "the CSV, which is now enforced without its bundle, may need it", nil
	}
	schedule := sync.OnceValue(func() Schedule { return p.schedule(s, "", candidate) })
	for _, item := range p.Record.Inventory {
		revokes := rights != nil && item.Group == rbacv1.GroupName
		// What is left of a role may be OLM's cluster-wide copy. An OperatorGroup may have been made for another bundle, and so lack this one's mark.
		mayBeLeft := (revokes && IsLiftedByOLM(item)) || (s.Prune.Prune && item.Phase == desired.PhaseOperatorGroup)
		switch {
		case c.Revision.Object(item.Ref) != nil:
			continue
		case slices.Contains(c.Vanished, item.Ref) && !mayBeLeft:
			p.Record = p.Record.Without(item)
			continue
		case revokes && rights.grantsNothingMore(item):
			continue
		case revokes:
			p.Removals = append(p.Removals, Removal{item, rights.schedule(item), true})
		default:
			p.Removals = append(p.Removals, Removal{item, schedule(), false})
		}
		if item.Phase == desired.PhaseCRDs && !s.Facts.WritesSuspended && !isInUse(s, item.Name) {
			p.RetainedCRDs = append(p.RetainedCRDs, item)
		}
	}
	slices.SortStableFunc(p.Removals, func(a, b Removal) int { return cmp.Compare(b.Phase, a.Phase) })
}

func isInUse(s *snapshot.Snapshot, crd string) bool {
	return !s.CSVsCurrent || (s.Facts.Removed && isHandedOver(s)) || slices.ContainsFunc(s.CSVs, func(csv *observe.CSV) bool {
		return slices.Contains(csv.Version.Converts, crd) || slices.ContainsFunc(csv.Version.CRDs, func(owned desired.OwnedCRD) bool { return owned.Name == crd })
	})
}

// schedule keeps the timer of a CSV, or with an empty name of the other objects.
func (p *Plan) schedule(s *snapshot.Snapshot, name string, candidate prune.DeletionCandidate) Schedule {
	now := s.Facts.Now
	candidate.Namespace, candidate.Paused, candidate.Since = s.Offer.Key.Namespace, s.Pause != nil, cmp.Or(s.Timers.Deletions[name], now)
	schedule := Schedule{Retirement: candidate.Decide(s.Prune, now)}
	if schedule.KeepReason != "" {
		return schedule
	}
	if p.Timers.Deletions == nil {
		p.Timers.Deletions = map[string]time.Time{}
	}
	if p.Timers.Deletions[name] = candidate.Since; now.Before(schedule.Due) {
		p.RecheckAt = rollout.Earliest(p.RecheckAt, schedule.Due)
	} else {
		schedule.Now = s.CSVsCurrent && !s.Facts.Storage.ReadOnly
	}
	return schedule
}

func (s Schedule) String() string {
	return cmp.Or(s.KeepReason, "psm deletes it at "+s.Due.UTC().Format(time.RFC3339))
}
