package preflight

import (
	"cmp"
	"context"
	"slices"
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
	target := apply.ObjectTarget{Object: object, Manager: drift.ManagerOf(candidate.Record.Key().String()), Label: apply.Owned}
	if object.Phase == desired.PhaseCRDs {
		// The server would refuse some of the same, but not say what to do.
		if err := c.crd(ctx, object); err != nil {
			return err
		}
	}
	d, err := c.Objects.Compare(ctx, target, &apply.ObjectMemory{})
	if err == nil && d != nil && d.Live == nil {
		err = unlessNamespaceMissing(c.Objects.Try(ctx, target))
	}
	switch {
	case apierrors.IsNotFound(err) && desired.IsOptional(object.Ref):
		return nil
	case err != nil || d == nil || d.Live == nil:
		return err
	}
	item.Found, err = judgeExisting(d, target, candidate)
	return err
}

// judgeExisting decides whether a bundle may have an object that exists, and whether that stays someone else's.
func judgeExisting(d *apply.ObjectDifference, target apply.ObjectTarget, candidate *Candidate) (found bool, _ error) {
	labels, managers := d.Live.GetLabels(), drift.Components(d.Live.GetManagedFields())
	others := slices.DeleteFunc(slices.Clone(managers), func(manager string) bool { return manager == target.Manager })
	same := !slices.ContainsFunc(d.Report.Paths(), func(path string) bool { return !strings.HasPrefix(path, "metadata.") })
	foreign := labels[component.LabelManaged] == apply.Shared || (len(managers) == 0 && labels[apply.LabelRetained] != candidate.Record.Name)
	switch {
	case candidate.Adopt:
		return false, nil
	case same:
		return foreign, nil
	case foreign:
		return false, refuseForeign(target.String())
	case len(others) > 0:
		return false, refuse("%s is needed with other content by %s; give both bundles the same with spec.patches, "+
			"or upgrade both with --adopt or spec.adopt", target.Ref, others[0])
	}
	return false, nil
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
