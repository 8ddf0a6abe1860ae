package cluster

import (
	"context"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/state"
)

// WatchPauses follows a namespace's pauses. They are the Mirror's value for state.PausesName.
func (c *Cluster) WatchPauses(ctx context.Context, namespace string, handlers kube.Handlers[state.Pauses]) *kube.Mirror[state.Pauses] {
	query := kube.Select[corev1.ConfigMap](c.api, configMaps, kube.Named(namespace, state.PausesName))
	return follow(ctx, "pauses", query, handlers, state.PausesOf)
}

// CreatePauses makes the ConfigMap exist, so that people who pause need no right to create one.
func (c *Cluster) CreatePauses(ctx context.Context, namespace string) error {
	if _, err := kube.Create(ctx, c.api, configMaps, state.NoPauses(namespace)); err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("create ConfigMap %s/%s: %w", namespace, state.PausesName, err)
	}
	return nil
}

// SetPause stores a pause, or removes the component's if pause is nil. It returns the pause that held before, if any.
func (c *Cluster) SetPause(ctx context.Context, namespace string, key desired.Key, pause *state.Pause) (previous *state.Pause, err error) {
	raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	err = retry.OnError(wait.Backoff{Steps: 30, Duration: 10 * time.Millisecond, Factor: 1.1, Jitter: 3}, raced, func() error {
		cm, err := kube.Get[corev1.ConfigMap](ctx, c.api, configMaps, namespace, state.PausesName)
		if err != nil {
			return err
		}
		write := kube.Update[corev1.ConfigMap]
		if cm == nil {
			cm, write = state.NoPauses(namespace), kube.Create[corev1.ConfigMap]
		}
		before := maps.Clone(cm.Data)
		previous = state.PausesOf(cm).Of(key, time.Now())
		if err := state.SetPause(cm, key, pause, time.Now()); err != nil || maps.Equal(before, cm.Data) {
			return err
		}
		_, err = write(ctx, c.api, configMaps, cm)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("update ConfigMap %s/%s: %w", namespace, state.PausesName, err)
	}
	return previous, nil
}
