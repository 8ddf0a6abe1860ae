package prune

import (
	"fmt"
	"slices"

	"github.com/psm-project/psm/pkg/internal/desired"
)

// Item is an object that a component's inventory has, and its bundle no longer does.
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
	// Release takes the component's mark off it.
	Release
	// Retain does that too, and lets a later install of the component have it again.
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

// Decide also says why an object stays.
func (i Item) Decide(crds CRDPolicy) (Fate, string) {
	others := slices.DeleteFunc(slices.Clone(i.Managers), func(manager string) bool { return manager == i.Manager })
	isGroup := i.Phase == desired.PhaseOperatorGroup
	switch {
	// The last bundle to leave a namespace takes psm's OperatorGroup along, whichever created it.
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
