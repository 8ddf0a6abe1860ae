package prune

import (
	"fmt"
	"slices"

	"github.com/psm-project/psm/pkg/internal/desired"
)

// Item is an object that is in a component's inventory, and no longer in its bundle.
type Item struct {
	Phase desired.Phase
	// Managers has the field managers of the components that apply it, and Manager is this component's.
	Managers []string
	Manager  string
	// Owned is set if psm created or adopted it.
	Owned bool
	// OtherCSVs counts the CSVs that need it, if it is an OperatorGroup.
	OtherCSVs int
	// NeededBy names another CSV that owns or requires it, if it is a CRD.
	NeededBy string
}

// Fate is what becomes of an Item.
type Fate int

// The fates.
const (
	// Leave does nothing: the object is not, or no longer, this component's.
	Leave Fate = iota
	// Release removes the component's ownership of the object.
	Release
	// Retain is a Release that lets a later install of the component own the object again.
	Retain
	Delete
)

// CRDPolicy says whether CRDs, and with them all their custom resources, may be deleted.
type CRDPolicy bool

// The policies.
const (
	KeepCRDs   CRDPolicy = false
	DeleteCRDs CRDPolicy = true
)

// Decide returns the item's fate, and the reason if the object stays.
func (i Item) Decide(crds CRDPolicy) (Fate, string) {
	others := slices.DeleteFunc(slices.Clone(i.Managers), func(manager string) bool { return manager == i.Manager })
	isGroup := i.Phase == desired.PhaseOperatorGroup
	switch {
	// The last bundle to leave a namespace deletes psm's OperatorGroup, whichever bundle created it.
	case len(others) == len(i.Managers) && (!isGroup || !i.Owned || len(others) > 0):
		return Leave, "it is not this component's"
	case len(others) > 0:
		return Release, others[0] + " needs it"
	case !i.Owned:
		return Release, "psm did not create it"
	case isGroup && i.OtherCSVs > 0:
		return Release, fmt.Sprintf("%d other CSVs need it", i.OtherCSVs)
	case i.NeededBy != "":
		return Release, "CSV " + i.NeededBy + " needs it"
	case i.Phase == desired.PhaseCRDs && crds == KeepCRDs:
		return Retain, "deleting a CRD deletes its custom resources"
	}
	return Delete, ""
}
