package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/text"
)

// refusedFields lists the fields that the server's validation has refused. An admission policy's denial names no field.
func refusedFields(err error) (fields []string) {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsInvalid(err) && status.ErrStatus.Details != nil {
		for _, cause := range status.ErrStatus.Details.Causes {
			if cause.Field != "" && !slices.Contains(fields, cause.Field) {
				fields = append(fields, cause.Field)
			}
		}
	}
	return fields
}

// whyNotRecreated completes a sentence with the reason against deleting and creating an object. It is empty if psm may do so.
func (t ObjectTarget) whyNotRecreated() string {
	switch {
	case slices.Contains([]string{kube.CRDKind.Kind, kube.SecretKind.Kind, kube.ConfigMapKind.Kind}, t.Kind):
		return "psm never recreates a " + t.Kind + ", which may hold users' data; keep the live value with spec.patches, or back up the data and delete the object"
	case t.Label == Shared:
		return "psm deletes no object that someone else created; delete the object, or take it over with --adopt or spec.adopt"
	case !t.AllowDowntime && slices.Contains([]string{kube.ServiceKind.Kind, kube.ServiceAccountKind.Kind, "NetworkPolicy"}, t.Kind):
		return "recreating a " + t.Kind + " interrupts the operator's service; allow that with --allow-downtime or spec.rollout.allowDowntime"
	}
	return ""
}

// compareRefused completes the difference of an object whose update the server has refused. If the server would accept the same
// manifest as a new object, the obstacle is the live object, as a rule an immutable field. Otherwise it returns an error.
func (a *Objects) compareRefused(ctx context.Context, t ObjectTarget, live *unstructured.Unstructured, d *ObjectDifference, refusal error) error {
	c := d.configuration
	wanted, err := c.asNew()
	if err != nil {
		return err
	}
	// The server validates a new object before it looks for the name.
	if err := a.Client.Create(ctx, wanted.DeepCopy(), client.DryRunAll); client.IgnoreAlreadyExists(err) != nil {
		return err
	}
	after := &unstructured.Unstructured{}
	after.Object, _ = overlay(live.Object, wanted.Object).(map[string]any)
	d.Report = drift.CompareObjects(live, after, t.Manager)
	if others := drift.OtherComponents(live.GetManagedFields(), t.Manager); len(others) > 0 {
		d.KeptBy = others[0]
	}
	c.recreates = true
	if why := t.whyNotRecreated(); why != "" {
		d.Hold = fmt.Sprintf("the API server cannot change %s of %s in place, and %s", text.List(refusedFields(refusal), drift.ListedPaths), t.Ref, why)
		return nil
	}
	c.replacement = nil
	if err := c.set(wanted); err != nil {
		return err
	}
	return a.Client.Delete(ctx, kube.Metadata(t.GroupVersionKind(), t.Key()), client.DryRunAll, client.Preconditions{UID: new(live.GetUID())})
}
