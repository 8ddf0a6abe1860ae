package store

import (
	"context"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// Pauses watches the pauses of a namespace. It is also the controller that maintains their ConfigMap.
type Pauses struct {
	// Changed triggers Reconcile.
	Changed watch.Source[struct{}]

	client   *kube.Client
	key      desired.Key
	informer *watch.Informer[pauses]
}

type pauses struct {
	state.Pauses
	configMap *corev1.ConfigMap
}

func newPauses(cache *watch.Cache, c *kube.Client, namespace string, changed func()) *Pauses {
	p := &Pauses{client: c, key: desired.Key{Namespace: namespace, Name: state.PausesName}}
	refreshed := func(string) {
		changed()
		p.Changed.AddAfter(publishInterval, struct{}{}) // delayed, so that it does not compete with the first repairs
	}
	p.informer = watch.New(cache, watch.Kind[*corev1.ConfigMap, pauses]{
		Name: "ConfigMap", List: &corev1.ConfigMapList{}, Fields: watch.Named(state.PausesName),
		Keep: func(cm *corev1.ConfigMap, _ *pauses) *pauses { return &pauses{state.PausesOf(cm), cm} },
	}, watch.Handlers[pauses]{Refreshed: refreshed, Changed: func(before, after *pauses) {
		if before != nil || len(after.configMap.Data) > 1 {
			refreshed(namespace)
		}
	}})
	return p
}

// State says whether the pauses have been read, and are being watched.
func (p *Pauses) State() watch.State { return p.informer.State(p.key.Namespace) }

// Of returns the pause that holds for a name at that time, or nil.
func (p *Pauses) Of(name desired.Key, now time.Time) *state.Pause {
	if live := p.informer.Get(p.key); live != nil {
		return live.Of(name, now)
	}
	return nil
}

// Reconcile creates the ConfigMap, so that people who pause need no right to create ConfigMaps.
// It removes ended pauses, because the admission policy that reads them has no clock.
func (p *Pauses) Reconcile(ctx context.Context, _ struct{}) (result reconcile.Result, err error) {
	live := p.informer.Get(p.key)
	switch {
	case p.State().Phase != watch.Current:
		return result, nil
	case live == nil:
		err = p.client.Create(ctx, state.NoPauses(p.key.Namespace))
	default:
		cm := live.configMap.DeepCopy()
		if next := state.DropEndedPauses(cm, time.Now()); !next.IsZero() {
			result.RequeueAfter = time.Until(next) + time.Second
		}
		if len(cm.Data) != len(live.configMap.Data) {
			err = p.client.Update(ctx, cm)
		}
	}
	if err != nil && !kube.IsStale(err) {
		return reconcile.Result{}, fmt.Errorf("write ConfigMap %s: %w", p.key, err)
	}
	return result, nil
}

// SetPause removes the pauses under a component's names, and stores pause unless it is nil. It returns the previous pause, if any.
func SetPause(ctx context.Context, c *kube.Client, namespace string, names []desired.Key, pause *state.Pause) (previous *state.Pause, err error) {
	key := client.ObjectKey{Namespace: namespace, Name: state.PausesName}
	err = retry.OnError(wait.Backoff{Steps: 30, Duration: 10 * time.Millisecond, Factor: 1.1, Jitter: 3}, kube.IsStale, func() error {
		cm := &corev1.ConfigMap{}
		exists, err := c.Find(ctx, key, cm)
		if err != nil {
			return err
		}
		if !exists {
			cm = state.NoPauses(namespace)
		}
		before := maps.Clone(cm.Data)
		if previous, err = replacePause(cm, names, pause); err != nil || maps.Equal(before, cm.Data) {
			return err
		}
		if !exists {
			return c.Create(ctx, cm)
		}
		return c.Update(ctx, cm)
	})
	if err != nil {
		return nil, fmt.Errorf("update ConfigMap %s: %w", key, err)
	}
	return previous, nil
}

func replacePause(cm *corev1.ConfigMap, names []desired.Key, pause *state.Pause) (previous *state.Pause, _ error) {
	now := time.Now()
	for _, name := range names {
		if held := state.PausesOf(cm).Of(name, now); held != nil {
			previous = held
		}
		if err := state.SetPause(cm, name, nil, now); err != nil {
			return nil, err
		}
	}
	if pause == nil {
		return previous, nil
	}
	return previous, state.SetPause(cm, desired.Key{Namespace: pause.Namespace, Name: pause.Name}, pause, now)
}
