package preflight

import (
	"cmp"
	"context"
	"strings"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/state"
)

// concurrentChecks bounds the dry runs in flight. Each may hold a CRD of a megabyte several times over.
const concurrentChecks = 4

// maxCRDBytes is etcd's limit on a request. A dry run never reaches etcd, so the server would not say.
const maxCRDBytes = 1536 << 10

// objects returns the fault of the first object that has one, so that the message does not change from one check to the next.
func (c *Checker) objects(ctx context.Context, candidate *Candidate) error {
	objects := candidate.Revision.Objects()
	faults := make([]error, len(objects))
	// Looking an item up reads the others, which their own checks write.
	items := make([]*state.Item, len(objects))
	for i, object := range objects {
		items[i] = candidate.Record.Item(object.Ref)
	}
	var checks errgroup.Group
	checks.SetLimit(concurrentChecks)
	for i, object := range objects {
		if object.Phase != desired.PhaseNamespace && object.Phase != desired.PhaseOperatorGroup {
			checks.Go(func() error {
				faults[i] = c.object(ctx, candidate, object, items[i])
				return nil
			})
		}
	}
	_ = checks.Wait() // faults has each error
	return cmp.Or(faults...)
}

func (c *Checker) object(ctx context.Context, candidate *Candidate, object *desired.Object, item *state.Item) error {
	// Whatever others have made of an object since, a revision that asks for nothing new is in no conflict with them.
	installed := candidate.Installed.Object(object.Ref)
	asksNothingNew := installed != nil && installed.Digest == object.Digest && !candidate.Adopt
	target := apply.ObjectTarget{Object: object, Manager: drift.ManagerOf(candidate.Record.Key().String()), Label: apply.Owned}
	if object.Phase == desired.PhaseCRDs {
		target.CRD = candidate.CRD(object)
		if data, err := object.JSON(); err == nil && len(data) > maxCRDBytes {
			return refuse("%s has %d kB, and etcd stores at most %d kB; drop descriptions or versions with spec.patches", object.Ref, len(data)>>10, maxCRDBytes>>10)
		}
	}
	d, err := c.Objects.Compare(ctx, target, &apply.ObjectMemory{})
	if err == nil && d != nil && d.Live == nil {
		if rival := candidate.Rival(object); rival != "" {
			return refuseShared(object.Ref, rival)
		}
		err = unlessNamespaceMissing(c.Objects.Try(ctx, target))
	}
	switch {
	case apierrors.IsNotFound(err) && desired.IsOptional(object.Ref):
		return nil
	case err != nil || d == nil || d.Live == nil:
		return err
	case d.IsDataLoss && d.Hold != "":
		return refuse(`%s; or accept the loss for this revision only, with --allow-data-loss %s or spec.rollout.allowDataLoss: "%[2]s"`,
			d.Hold, desired.ShortDigest(candidate.Revision.Digest()))
	case d.Hold != "":
		return refuse("%s", d.Hold)
	case asksNothingNew:
		return nil
	}
	item.Found, err = judgeExisting(d, target, candidate)
	return err
}

// judgeExisting decides whether a bundle may have an object that exists, and whether that stays someone else's.
func judgeExisting(d *apply.ObjectDifference, target apply.ObjectTarget, candidate *Candidate) (found bool, _ error) {
	labels, managers := d.Live.GetLabels(), drift.Components(d.Live.GetManagedFields())
	others := drift.OtherComponents(d.Live.GetManagedFields(), target.Manager)
	foreign := labels[component.LabelManaged] == apply.Shared || (len(managers) == 0 && labels[apply.LabelRetained] != candidate.Record.Name)
	switch {
	case candidate.Adopt:
		return false, nil
	case len(d.Report.ContentChanges()) == 0 && !d.Provisional():
		return foreign, nil
	case foreign:
		return false, refuseForeign(target.String())
	case len(others) > 0:
		return false, refuseShared(target.Ref, others[0])
	}
	return false, nil
}

func refuseShared(object desired.Ref, rival string) error {
	return refuse("%s is needed with other content by %s; give both bundles the same with spec.patches, or upgrade both with --adopt or spec.adopt", object, rival)
}

func refuseForeign(object string) error {
	return refuse("%s exists with other content, and is not this component's; remove it, or take it over with --adopt or spec.adopt", object)
}

// isSchemaError knows the answers that the server gives as internal errors, although they are about the object.
func isSchemaError(status *apierrors.StatusError) bool {
	message := status.ErrStatus.Message
	return strings.Contains(message, "failed to create typed patch object") || strings.Contains(message, "request is too large") ||
		strings.Contains(message, "larger than max")
}
