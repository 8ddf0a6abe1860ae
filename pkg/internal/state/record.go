package state

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/desired"
)

// Record holds what a later deletion or rollback of a component depends on. psm stores it before changing the cluster.
type Record struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Source is where the manifest is now. It is empty if the revision in force came from the same place.
	Source string `json:"source,omitempty"`
	// Lifetime is set if a ManagedOperator in the cluster declares the component, or last did.
	Lifetime *desired.Lifetime `json:"lifetime,omitempty"`
	// History has the last revisions, the newest first.
	History []Revision `json:"history,omitempty"`
	// InForce is the number of the revision that psm enforces, or 0.
	InForce int `json:"inForce,omitempty"`
	// CRDsFrom is the number of the newer revision after a rollback or a revert, or 0. The CRDs keep the fields of both revisions.
	CRDsFrom int `json:"crdsFrom,omitempty"`
	// Rollback is set while psm must not try the revision in the manifests.
	Rollback *Rollback `json:"rollback,omitempty"`
	// Request is the ID of the last request that psm handled. Refusal says why psm refused that request, if it did.
	Request string `json:"request,omitempty"`
	Refusal string `json:"refusal,omitempty"`
	// Releases has what psm must remember of a catalog's or a tag's other releases.
	Releases Releases `json:"releases,omitzero"`
	// Takeovers goes up each time another instance takes the record over. Commands compare the counters to find the newer record.
	Takeovers int `json:"takeovers,omitempty"`
	// CSVs lists the CSVs that psm has created or enforced, or is about to, and that may still exist.
	CSVs []CSV `json:"csvs,omitempty"`
	// Inventory lists the bundle's other objects by the same rule.
	Inventory []Item `json:"inventory,omitempty"`
}

// MaxRights and MaxRightBytes bound a revision's NewRights, so that a thousand records fit their shards.
const (
	MaxRights     = 8
	MaxRightBytes = 200
)

// Outcome is what became of a revision. Scripts match on the values, so they must not change.
type Outcome string

// The outcomes.
const (
	RollingOut Outcome = "RollingOut"
	Good       Outcome = "Good"
	// Failed means rolled back before the rollout finished. RolledBack means rolled back while good or healthy.
	Failed     Outcome = "Failed"
	RolledBack Outcome = "RolledBack"
	// Superseded means that the next revision arrived before this revision was good.
	Superseded Outcome = "Superseded"
)

// Revision is one entry of a component's history. Its content is stored separately.
type Revision struct {
	Number  int         `json:"number"`
	Digest  string      `json:"digest"`
	CSV     string      `json:"csv"`
	Version string      `json:"version"`
	Source  string      `json:"source"`
	Image   string      `json:"image,omitempty"`
	Bundle  bool        `json:"bundle,omitempty"`
	Time    metav1.Time `json:"time"`
	// RolledOut is when the revision first finished rolling out.
	RolledOut metav1.Time `json:"rolledOut,omitzero"`
	// LeftHealthy is since when the revision was healthy when psm apply last saw it, until the revision is good.
	LeftHealthy metav1.Time `json:"leftHealthy,omitzero"`
	Outcome     Outcome     `json:"outcome"`
	// Crashed is set if a container has exited between the rollout and now, until the revision is good.
	Crashed bool `json:"crashed,omitempty"`
	// Cause says why the revision failed.
	Cause string `json:"cause,omitempty"`
	// Location is the tag that the image was pulled by. Release is zero unless the bundle is from a catalog.
	Location string          `json:"location,omitempty"`
	Release  desired.Release `json:"release,omitzero"`
	// SignedBy names the key that has signed the revision's image, and ApprovedBy the user who has approved the revision.
	SignedBy   string `json:"signedBy,omitempty"`
	ApprovedBy string `json:"approvedBy,omitempty"`
	// NewRights describes, in a few lines, the rights that the revision has gained over the revision before it.
	NewRights []string `json:"newRights,omitempty"`
	// Slot numbers the place where the content is stored. Slots are reused, so psm needs no right to delete.
	Slot int `json:"slot"`
	// Secret is set when the content is stored in Secrets, and not in ConfigMaps.
	Secret bool `json:"secret,omitempty"`
}

// Rollback holds a component at an earlier revision.
type Rollback struct {
	// Offered is the digest of the manifests at the time of the rollback. A different digest ends the rollback.
	Offered string `json:"offered"`
	Cause   string `json:"cause"`
}

// CSV is one of a component's CSVs.
type CSV struct {
	Name string `json:"name"`
	// Created is set if psm created the CSV, and unset if psm adopted it.
	Created bool `json:"created,omitempty"`
	// Replaces, unless nil, overrides the manifest's spec.replaces.
	Replaces *string `json:"replaces,omitempty"`
	// ReplacedBy is a successor that someone else created. It is kept after both CSVs are gone, so that psm does not recreate this CSV.
	ReplacedBy string `json:"replacedBy,omitempty"`
	// Permanent is set once the embedded manifest has been the CSV's source. psm never retires such a CSV.
	Permanent bool     `json:"permanent,omitempty"`
	Enforced  Enforced `json:"enforced,omitzero"`
}

// Enforced describes a CSV as psm last enforced it. It is stored after the write that it describes.
type Enforced struct {
	// UID identifies the object. psm retires no other object of the same name.
	UID types.UID `json:"uid,omitempty"`
	// Applied is the digest of the desired CSV. It tells a repair from an update after a restart.
	Applied string `json:"applied,omitempty"`
	// Revision is the digest of the last revision that psm applied completely, with all its objects.
	Revision string `json:"revision,omitempty"`
}

// Item is one of a bundle's objects.
type Item struct {
	desired.Ref
	Phase desired.Phase `json:"phase"`
	// Found marks an object that someone else had created with the same content. psm enforces the object, and never deletes it.
	Found bool `json:"found,omitempty"`
}

// Key names the component.
func (r Record) Key() types.NamespacedName {
	return types.NamespacedName{Namespace: r.Namespace, Name: r.Name}
}

// Clone returns a copy that may be changed.
func (r Record) Clone() Record {
	r.History, r.CSVs, r.Inventory = slices.Clone(r.History), slices.Clone(r.CSVs), slices.Clone(r.Inventory)
	return r
}

// Equal compares two records. The inventory, which can have thousands of items, is compared without reflection.
func (r Record) Equal(other Record) bool {
	sameInventory := slices.Equal(r.Inventory, other.Inventory)
	r.Inventory, other.Inventory = nil, nil
	return sameInventory && equality.Semantic.DeepEqual(r, other)
}

// Revision returns the entry with a number, or nil.
func (r Record) Revision(number int) *Revision {
	return find(r.History, func(entry Revision) bool { return entry.Number == number })
}

// Target returns the entry of the revision in force, or nil.
func (r Record) Target() *Revision { return r.Revision(r.InForce) }

// LastOf returns the newest entry for a CSV, or nil.
func (r Record) LastOf(csv string) *Revision {
	return find(r.History, func(entry Revision) bool { return entry.CSV == csv })
}

// LastGood returns the newest good revision whose digest differs from the revision in force, or nil.
func (r Record) LastGood() *Revision {
	target := r.Target()
	return find(r.History, func(entry Revision) bool {
		return entry.Outcome == Good && (target == nil || entry.Digest != target.Digest)
	})
}

// Continues reports whether this record was taken over from earlier, and earlier has gained no revision since.
func (r Record) Continues(earlier Record) bool {
	if r.Takeovers <= earlier.Takeovers || len(r.History) == 0 || len(earlier.History) == 0 {
		return false
	}
	last := earlier.History[0]
	if entry := r.Revision(last.Number); entry != nil {
		return entry.Digest == last.Digest
	}
	return last.Time.Before(&r.History[0].Time) // the revision may have been dropped from the history
}

// CSV returns the entry with a name, or nil.
func (r Record) CSV(name string) *CSV {
	return find(r.CSVs, func(csv CSV) bool { return csv.Name == name })
}

// Item returns the inventory's entry for an object, or nil.
func (r Record) Item(ref desired.Ref) *Item {
	return find(r.Inventory, func(item Item) bool { return item.Same(ref) })
}

func find[T any](items []T, matches func(T) bool) *T {
	if at := slices.IndexFunc(items, matches); at >= 0 {
		return &items[at]
	}
	return nil
}

// Known describes the component for desired.Gather.
func (r Record) Known() desired.Known {
	known := desired.Known{Key: r.Key(), Source: r.Source, Lifetime: r.Lifetime}
	if target := r.Target(); target != nil {
		known.Source, known.RevisionSource, known.Bundle, known.Image = cmp.Or(r.Source, target.Source), target.Source, target.Bundle, target.Image
	}
	for _, csv := range r.CSVs {
		known.CSVs = append(known.CSVs, csv.Name)
	}
	for _, entry := range r.History {
		known.CSVs = append(known.CSVs, entry.CSV)
	}
	return known
}

// RecordsName is the name of a ConfigMap with records.
func RecordsName(instance string, shard int) string {
	return fmt.Sprintf("psm-%s.records-%02d", instance, shard)
}

// RecordLabels select an instance's ConfigMaps with records.
func RecordLabels(instance string) map[string]string {
	return map[string]string{Label: kindRecords, component.LabelInstance: instance}
}

// RecordShard returns the stored form of the records in one shard.
func RecordShard(owner desired.Owner, shard int, records []Record) (*corev1.ConfigMap, error) {
	cm := newInstanceConfigMap(owner, RecordsName(owner.Instance, shard), kindRecords)
	for _, record := range records {
		if err := put(cm, record); err != nil {
			return nil, err
		}
	}
	return cm, nil
}

// RecordsOf reads a shard.
func RecordsOf(cm *corev1.ConfigMap) ([]Record, []error) { return entriesOf[Record](cm) }

// LastServed returns the newest entry for a CSV that was not rolled back, or nil.
func (r Record) LastServed(csv string) *Revision {
	return find(r.History, func(entry Revision) bool {
		return entry.CSV == csv && entry.Outcome != Failed && entry.Outcome != RolledBack
	})
}

// Without returns a copy whose inventory lacks an item.
func (r Record) Without(item Item) Record {
	r.Inventory = slices.DeleteFunc(slices.Clone(r.Inventory), func(other Item) bool { return other == item })
	return r
}
