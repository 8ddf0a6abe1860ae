// Package rollout decides, from facts and the time, which revision of a component
// is in force and what the next step towards it is. It does no I/O.
//
// Choose changes only the record. Decide and NextPrompt act only on a record
// that is stored, so every step survives a crash.
package rollout

import (
	"slices"
	"strings"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/state"
)

// Facts is all that is known of one component.
type Facts struct {
	Record state.Record
	// Superseded is set while a record with another revision in force is on its way to the cluster. Only repairs go on meanwhile.
	Superseded bool
	// Offer is the newest manifest, or nil if there is none.
	Offer *Offer
	// Refused is set when the offer has failed its check against the cluster.
	Refused bool
	// SourcesIncomplete says which source cannot be seen, if any.
	SourcesIncomplete string
	// CSVs has the live ones that may be versions of the component. The only copy among them has the name of a revision.
	CSVs    []CSV
	Request *state.Request
	Policy  Policy

	// Health is that of the revision in force.
	Health Health
	// ActiveSince is since when this process has been free to act on the component, and able to see it.
	ActiveSince time.Time
}

// AsStored returns the facts to act on while their record is not stored yet.
func (f Facts) AsStored(stored state.Record) Facts {
	f.Superseded, f.Record = f.Record.InForce != stored.InForce, stored.Clone()
	if f.Record.Target() != nil {
		f.link(&f.Record) // a CSV that named a version which has gone since would run beside the one that is there
	}
	return f
}

// Offer is a revision that the manifests ask for.
type Offer struct {
	desired.Version
	// Entry describes it for the history. Choose gives it its number, time, outcome and slot.
	Entry state.Revision
	// Objects is the bundle's inventory. That never has the namespace, which is never deleted.
	Objects []state.Item
}

// OfferOf describes a revision.
func OfferOf(r *desired.Revision) *Offer {
	offer := &Offer{Version: r.Version()}
	offer.Entry = state.Revision{Digest: r.Digest(), CSV: r.CSV.Name, Version: offer.Number, Source: r.Source, Secret: r.HasSecrets()}
	if r.Bundle != nil {
		offer.Entry.Bundle, offer.Entry.Image = true, r.Bundle.Image
	}
	for _, object := range r.Objects() {
		if object.Phase != desired.PhaseNamespace {
			offer.Objects = append(offer.Objects, state.Item{Ref: object.Ref, Phase: object.Phase})
		}
	}
	return offer
}

// AddObjectsTo completes a record's inventory.
func (o *Offer) AddObjectsTo(record *state.Record) {
	for _, item := range o.Objects {
		if record.Item(item.Ref) == nil {
			record.Inventory = append(record.Inventory, item)
		}
	}
}

// Policy is what psm may do by itself.
type Policy struct {
	// Rollback has a revision that is not good within Deadline replaced by the last good one.
	Rollback bool
	Deadline time.Duration
	// Withdraw lets psm delete a successor that it created and that never succeeded.
	Withdraw      bool
	AllowDowntime bool
	// AllowDataLoss has the digests, perhaps shortened, of the revisions that may erase values of custom resources.
	AllowDataLoss []string
}

// AllowsDataLoss reports whether the user has consented for this very revision.
func (p Policy) AllowsDataLoss(digest string) bool {
	return slices.ContainsFunc(p.AllowDataLoss, func(allowed string) bool { return allowed != "" && strings.HasPrefix(digest, allowed) })
}

// Health is how far the revision in force has come.
type Health struct {
	// Seen is false while psm cannot tell.
	Seen bool
	// RolledOutSince is zero unless it has rolled out completely, and is healthy.
	RolledOutSince time.Time
	// Cause says what it lacks.
	Cause string
}

// CSV is a live ClusterServiceVersion.
type CSV struct {
	desired.Version
	Phase               v1alpha1.ClusterServiceVersionPhase
	Reason              v1alpha1.ConditionReason
	Terminating, Copied bool
	// Ours is set when this instance has a record or a manifest of it.
	Ours bool
	// Inherited is set when it has the labels of another psm, which no longer enforces it.
	Inherited bool
	// Instance is the other running psm that enforces it, and Subscription the one that owns it.
	Instance, Subscription string
}

func (c *CSV) leaving() bool { return c.Terminating || c.Phase == v1alpha1.CSVPhaseDeleting }

func (c *CSV) beingReplaced() bool {
	return c.Phase == v1alpha1.CSVPhaseReplacing || c.Phase == v1alpha1.CSVPhaseDeleting
}

func (f Facts) live(name string) *CSV {
	if at := slices.IndexFunc(f.CSVs, func(c CSV) bool { return c.Name == name }); at >= 0 {
		return &f.CSVs[at]
	}
	return nil
}
