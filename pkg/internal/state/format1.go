package state

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/psm-project/psm/pkg/internal/desired"
)

// format1Status is a status in format 1: one for each CSV, stored under the CSV's key.
type format1Status struct {
	CSVStatus
	Namespace string `json:"namespace"`
	// Component is empty in a status of release 4f35a56, which stored no records.
	Component string `json:"component"`
	Bundle    bool   `json:"bundle"`
	Offered   string `json:"offered"`
	PauseID   string `json:"pauseID"`
	// UID is set for a lone CSV, and BundleUID for a bundle's CSV.
	UID       types.UID `json:"uid"`
	BundleUID types.UID `json:"bundleUID"`
	Applied   string    `json:"applied"`
	Permanent bool      `json:"permanent"`
	// CSVs is set only if the entry is in format 2. A shard has entries of both formats during the conversion.
	CSVs []struct{} `json:"csvs"`
}

func (s format1Status) Key() types.NamespacedName {
	return types.NamespacedName{Namespace: s.Namespace, Name: s.Name}
}

// convertFormat1 adds format-1 statuses to the instance as one status per component, and moves what psm enforced into the records.
// It may run again after a crash, so it never replaces a value that is stored in format 2.
func (i *Instance) convertFormat1(old []format1Status) {
	i.HasFormat1 = len(old) > 0
	stored, enforced := map[types.NamespacedName]bool{}, map[types.NamespacedName]bool{}
	for _, status := range i.Statuses {
		stored[status.Key()] = true
	}
	for _, s := range old {
		enforced[s.Key()] = s.UID != ""
	}
	slices.SortFunc(old, func(a, b format1Status) int { return desired.CompareKeys(a.Key(), b.Key()) })
	for _, s := range old {
		key := types.NamespacedName{Namespace: s.Namespace, Name: cmp.Or(s.Component, desired.Stem(s.Name))}
		if stored[key] {
			continue // a format-2 status is written only after the converted records
		}
		status := findOrAdd(&i.Statuses, Status{Namespace: key.Namespace, Name: key.Name})
		status.Bundle, status.Offered, status.PauseID = status.Bundle || s.Bundle, cmp.Or(status.Offered, s.Offered), cmp.Or(status.PauseID, s.PauseID)
		status.CSVs = append(status.CSVs, s.CSVStatus)

		record := find(i.Records, func(r Record) bool { return r.Namespace == s.Namespace && r.CSV(s.Name) != nil })
		if record == nil {
			added := CSV{Name: s.Name}
			// ReplacedBy is for someone else's successor. A successor from psm's own manifests may be reverted.
			if s.Component == "" && !enforced[types.NamespacedName{Namespace: s.Namespace, Name: s.ReplacedBy}] {
				added.ReplacedBy = s.ReplacedBy
			}
			if s.UID == "" && added.ReplacedBy == "" {
				continue // psm never enforced this CSV
			}
			record = findOrAdd(&i.Records, Record{Namespace: key.Namespace, Name: key.Name})
			record.CSVs, record.Source = append(record.CSVs, added), cmp.Or(record.Source, s.Source)
		}
		csv := record.CSV(s.Name)
		csv.Permanent = csv.Permanent || s.Permanent
		csv.Enforced = cmp.Or(csv.Enforced, Enforced{UID: cmp.Or(s.UID, s.BundleUID), Applied: s.Applied, Revision: s.Revision})
		*findOrAdd(&i.Converted, *record) = *record
	}
}

// findOrAdd returns the element that has the key of value. It appends value if there is none.
func findOrAdd[T keyed](values *[]T, value T) *T {
	if found := find(*values, func(other T) bool { return other.Key() == value.Key() }); found != nil {
		return found
	}
	*values = append(*values, value)
	return &(*values)[len(*values)-1]
}
