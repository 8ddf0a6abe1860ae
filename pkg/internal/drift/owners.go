package drift

import (
	"encoding/json"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// UnknownWriter stands for whoever removed a field or an object: the API server records only who set one.
const UnknownWriter = "unknown"

// fieldSet is a managedFields tree. A node without children is a value that is owned whole.
type fieldSet map[string]fieldSet

type owner struct {
	manager string
	at      time.Time
	fields  fieldSet
}

type owners []owner

func ownersOf(entries []metav1.ManagedFieldsEntry) owners {
	var all owners
	for _, entry := range entries {
		if entry.Subresource != "" || entry.FieldsV1 == nil {
			continue
		}
		o := owner{manager: entry.Manager}
		if json.Unmarshal(entry.FieldsV1.GetRawBytes(), &o.fields) != nil {
			continue
		}
		if entry.Time != nil {
			o.at = entry.Time.Time
		}
		all = append(all, o)
	}
	return all
}

func (all owners) onlyPSMOwns(part, key string) bool {
	ours := false
	for _, o := range all {
		if _, owns := o.fields["f:metadata"]["f:"+part]["f:"+key]; owns {
			if o.manager != FieldManager {
				return false
			}
			ours = true
		}
	}
	return ours
}

// writerOf returns the latest manager other than psm that owns the value at path.
func (all owners) writerOf(path path) (string, time.Time) {
	latest := owner{manager: UnknownWriter}
	for _, o := range all {
		if o.manager != FieldManager && o.fields.covers(path) && !o.at.Before(latest.at) {
			latest = o
		}
	}
	return latest.manager, latest.at
}

// covers stops at a list, because a CSV's lists are atomic: the last writer of any item owns them all.
func (set fieldSet) covers(path path) bool {
	for _, step := range path {
		if step.inList {
			return true
		}
		var found bool
		if set, found = set["f:"+step.name]; !found {
			return false
		}
	}
	return true
}
