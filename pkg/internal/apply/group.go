package apply

import (
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/observe"
)

// CreateGroup applies an OperatorGroup unless the namespace has one, since a second would fail every CSV there.
func (a *Objects) CreateGroup(ctx context.Context, t ObjectTarget) error {
	a.creatingGroup.Lock()
	defer a.creatingGroup.Unlock()
	existing := kube.MetadataList(kube.OperatorGroupKind)
	if err := a.Client.List(ctx, existing, client.InNamespace(t.Namespace)); err != nil {
		return fmt.Errorf("list the OperatorGroups in %s: %w", t.Namespace, err)
	}
	if len(existing.Items) > 0 {
		return ErrStale
	}
	return a.Apply(ctx, t, &ObjectDifference{}, &ObjectMemory{})
}

// TargetsOf returns the target namespaces of a bundle's OperatorGroup.
func TargetsOf(group *desired.Object) ([]string, error) {
	manifest, err := group.Manifest()
	if err != nil {
		return nil, err
	}
	return observe.OperatorGroupOf(manifest).Targets, nil
}

// SetTargets gives an OperatorGroup its target namespaces. It is no apply, since that would leave a list or a selector that someone has added.
func (a *Objects) SetTargets(ctx context.Context, group desired.Ref, targets []string) error {
	var patch struct {
		Spec struct {
			TargetNamespaces []string  `json:"targetNamespaces"`
			Selector         *struct{} `json:"selector"`
		} `json:"spec"`
	}
	if targets[0] != metav1.NamespaceAll {
		patch.Spec.TargetNamespaces = targets
	}
	data, err := json.Marshal(patch)
	if err == nil {
		err = a.Client.Patch(ctx, kube.Metadata(group.GroupVersionKind(), group.Key()), client.RawPatch(types.MergePatchType, data))
	}
	return wrap("patch", group, err)
}
