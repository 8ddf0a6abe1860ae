package apply

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/psm-project/psm/pkg/internal/crd"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/platform"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/snapshot"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/store"
)

// Target turns one revision into the objects that a snapshot's cluster should have.
type Target struct {
	Snapshot *snapshot.Snapshot
	// Record has Revision in force. Newer is the revision that it has gone back from, or nil.
	Record          state.Record
	Revision, Newer *desired.Revision
}

// LoadTarget finds the content of a record's revision in force.
func LoadTarget(ctx context.Context, contents *store.Contents, s *snapshot.Snapshot, record state.Record) (t Target, err error) {
	t = Target{Snapshot: s, Record: record}
	t.Newer, _ = contents.Load(ctx, s.Offer, record.Revision(record.CRDsFrom)) // without it, the live CRDs still have its fields
	t.Revision, err = contents.Load(ctx, s.Offer, record.Target())
	return t, err
}

// IsPredecessor reports whether Revision is not the one in force after all, but the version that serves until that has taken over.
func (t Target) IsPredecessor() bool { return t.Record.Target().CSV != t.Revision.CSV.Name }

// Replaces is the CSV's spec.replaces, which names the version that is installed whatever the manifest says.
func (t Target) Replaces() string {
	return ptr.Deref(cmp.Or(t.Record.CSV(t.Revision.CSV.Name), &state.CSV{}).Replaces, t.Revision.CSV.Spec.Replaces)
}

// CSV builds the revision's CSV. Its annotation with the bundle's properties depends on the live CSV.
func (t Target) CSV(p platform.Platform) (*v1alpha1.ClusterServiceVersion, error) {
	csv, err := t.Revision.Build(p, t.Snapshot.Options.Owner.Labels())
	if err != nil {
		return nil, err
	}
	csv.Spec.Replaces = t.Replaces()
	if live := t.Snapshot.Live(csv.Name); live != nil {
		t.Revision.UpdateProperties(csv, live.Annotations)
		t.Snapshot.KeepVolumeOrder(csv)
	} else {
		t.Revision.SetProperties(csv)
	}
	return csv, nil
}

// Object returns one of the revision's other objects as it should be.
func (t Target) Object(object *desired.Object) ObjectTarget {
	s := t.Snapshot
	o := ObjectTarget{
		Object: object, Manager: drift.ManagerOf(s.Offer.Key.String()), Label: Owned, Exact: s.Facts.WritesSuspended || s.Options.DryRun,
		Ignore: s.Options.Ignore.ForObject(object.Ref, t.Revision.Key(), s.Offer.Key), AllowDowntime: s.Facts.Policy.AllowDowntime,
	}
	if object.Phase != desired.PhasePermissions && !t.isWrittenByOLM(object) {
		o.Lineage = t.lineage()
	}
	if item := t.Record.Item(object.Ref); item != nil && item.Found {
		o.Label = Shared
	}
	if object.Phase == desired.PhaseCRDs {
		o.CRD = t.crd(object.Name)
	}
	// OLM copies a role to the target namespaces only if the CSV owns the role.
	if csv := s.Live(t.Revision.CSV.Name); csv != nil && object.Phase == desired.PhasePermissions && object.Namespace != "" {
		o.Owner = OwnerReference(csv)
	}
	return o
}

// Conditions has all that Object depends on, besides the revision, the inventory and, for a CRD, the rollout.
type Conditions struct {
	exact, allowDowntime bool
	csv                  types.UID
	versions             string
}

// Conditions returns a value that changes whenever an unchanged object must be compared again.
func (t Target) Conditions() Conditions {
	s := t.Snapshot
	c := Conditions{exact: s.Facts.WritesSuspended, allowDowntime: s.Facts.Policy.AllowDowntime, versions: strings.Join(t.lineage().Names, " ")}
	if csv := s.Live(t.Revision.CSV.Name); csv != nil {
		c.csv = csv.UID
	}
	return c
}

func (t Target) lineage() Lineage {
	csv := t.Revision.CSV
	l := Lineage{Namespace: csv.Namespace, Names: []string{csv.Name}}
	for _, other := range t.Snapshot.CSVs {
		if other.Name != csv.Name && !other.Copied {
			l.Names = append(l.Names, other.Name)
		}
	}
	// A successor may yet be withdrawn. An object that only the predecessor has may go with the predecessor.
	if live := t.Snapshot.Live(csv.Name); live != nil && (len(l.Names) == 1 || t.IsPredecessor()) {
		l.Staying = OwnerReference(live)
	}
	return l
}

// isWrittenByOLM reports whether an object has the name of a webhook's or an APIService's Service or certificate, which OLM ties to each CSV in turn.
func (t Target) isWrittenByOLM(object *desired.Object) bool {
	spec := &t.Revision.CSV.Spec
	serves := func(deployment string) bool {
		return strings.TrimSuffix(object.Name, "-cert") == crd.ServiceOf(deployment)
	}
	return slices.ContainsFunc(spec.WebhookDefinitions, func(w v1alpha1.WebhookDescription) bool { return serves(w.DeploymentName) }) ||
		slices.ContainsFunc(spec.APIServiceDefinitions.Owned, func(a v1alpha1.APIServiceDescription) bool { return serves(a.DeploymentName) })
}

func (t Target) crd(name string) CRDTarget {
	c := CRDTarget{Revision: t.Revision, Newer: t.Newer, Rollout: crd.Rollout{
		Good: t.Record.Target().Outcome == state.Good, Back: t.Record.CRDsFrom != 0, HasPrevious: len(t.Record.History) > 1,
		AllowDataLoss: t.Snapshot.Facts.Policy.AllowsDataLoss(t.Revision.Digest()),
	}}
	for _, csv := range t.Snapshot.CSVs {
		if csv.Name != t.Revision.CSV.Name && !csv.Copied {
			c.HasPrevious, c.OtherCSVConverts = true, c.OtherCSVConverts || slices.Contains(csv.Version.Converts, name)
		}
	}
	return c
}

// ObstacleOf tells a write that met a newer object, which is routine, from one that failed. It returns nil for nil.
func ObstacleOf(err error) *rollout.Obstacle {
	if err == nil {
		return nil
	}
	return &rollout.Obstacle{Err: err, Undecided: errors.Is(err, ErrStale)}
}
