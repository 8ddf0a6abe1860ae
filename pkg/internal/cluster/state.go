package cluster

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/state"
)

// State is what the instances of psm have stored.
type State struct {
	Instances []*state.Instance
	// Problems has the parts that could not be decoded.
	Problems   []error
	ConfigMaps []*corev1.ConfigMap
}

// stateScope selects one instance's ConfigMaps, or every instance's if it has no name, in every namespace if it has none.
func stateScope(owner desired.Owner) kube.Scope {
	scope := kube.Scope{Namespace: owner.Namespace, Labels: state.Label}
	if owner.Instance != "" {
		scope.Labels += "," + component.LabelInstance + "=" + owner.Instance
	}
	return scope
}

// ReadState reads live. An empty field of owner matches all.
func (c *Cluster) ReadState(ctx context.Context, owner desired.Owner) (*State, error) {
	return c.readState(ctx, stateScope(owner))
}

func (c *Cluster) readState(ctx context.Context, scope kube.Scope) (*State, error) {
	stored, err := kube.Select[corev1.ConfigMap](c.api, configMaps, scope).All(ctx)
	if err != nil {
		return nil, fmt.Errorf("read psm's state: %w", err)
	}
	s := &State{ConfigMaps: stored}
	s.Instances, s.Problems = state.Read(stored)
	return s, nil
}

// Version is an object's name and resourceVersion.
type Version struct{ Name, ResourceVersion string }

// WatchState follows the versions of the ConfigMaps that ReadState reads.
func (c *Cluster) WatchState(ctx context.Context, owner desired.Owner, handlers kube.Handlers[Version]) *kube.Mirror[Version] {
	query := kube.Select[kube.Metadata](c.api, configMaps, stateScope(owner))
	return follow(ctx, "psm's state", query, handlers, func(m *kube.Metadata) *Version { return &Version{m.Name, m.ResourceVersion} })
}

// Enforced returns the CSVs that running instances, other than except, mean to keep. An empty namespace means all.
func (c *Cluster) Enforced(ctx context.Context, namespace, except string) (map[desired.Key]bool, error) {
	s, err := c.readState(ctx, kube.Scope{Namespace: namespace, Labels: state.Label + "," + component.LabelInstance + "!=" + except})
	if err != nil {
		return nil, err
	}
	enforced := map[desired.Key]bool{}
	for _, instance := range s.Instances {
		running, err := c.Running(ctx, instance.Controller)
		if err != nil {
			return nil, err
		}
		for _, record := range instance.Components {
			if running && health.Enforces(record) {
				enforced[record.Key()] = true
			}
		}
	}
	return enforced, nil
}

// PutState stores one of an instance's ConfigMaps. Only the leader writes them, so the write is unconditional.
func (c *Cluster) PutState(ctx context.Context, cm *corev1.ConfigMap, exists bool) error {
	first, second := kube.Create[corev1.ConfigMap], kube.Update[corev1.ConfigMap]
	if exists {
		first, second = second, first
	}
	_, err := first(ctx, c.api, configMaps, cm)
	if apierrors.IsAlreadyExists(err) || (exists && apierrors.IsNotFound(err)) {
		_, err = second(ctx, c.api, configMaps, cm)
	}
	if err != nil {
		return fmt.Errorf("write ConfigMap %s/%s: %w", cm.Namespace, cm.Name, err)
	}
	return nil
}
