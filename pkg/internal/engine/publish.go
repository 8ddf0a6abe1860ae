package engine

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/psm-project/psm/pkg/internal/cluster"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/state"
)

const (
	// publishRest is the least time between two rounds of status writes. The changes meanwhile go out together.
	publishRest = 500 * time.Millisecond
	// statusPatience is how long status waits for a backlog of CSV writes.
	statusPatience = 15 * time.Second
)

type publisher struct {
	*engine
	failure repeatedError

	mu sync.Mutex
	// stored is the data of each ConfigMap, as last read or written.
	stored map[string]map[string]string
}

func newPublisher(ctx context.Context, e *engine, stored []*corev1.ConfigMap) *publisher {
	p := &publisher{engine: e, stored: map[string]map[string]string{}}
	for _, cm := range stored {
		p.stored[cm.Name] = cm.Data
	}
	e.cluster.WatchState(ctx, e.Owner, kube.Handlers[cluster.Version]{Refreshed: func() {}, Changed: func(before, after *cluster.Version) {
		if after == nil {
			p.remember(before.Name, nil)
			e.queues.publish.Add(struct{}{})
		}
	}})
	return p
}

// Reconcile writes the ConfigMaps whose content has changed.
func (p *publisher) Reconcile(ctx context.Context, _ struct{}) (time.Duration, error) {
	p.behindWrites(ctx, statusPatience)
	wrote, err := p.publish(ctx, false)
	if p.view.pauses.Err() == nil && p.view.pauses.Get(state.PausesName) == nil {
		wrote, err = true, errors.Join(err, p.cluster.CreatePauses(ctx, p.Owner.Namespace))
	}
	p.failure.log(ctx, err, "Cannot store the status; retrying")
	if wrote {
		kube.Sleep(ctx, publishRest)
	}
	return 0, err
}

// finish writes what is left when the instance stops. One with a Lease shows by that that it has.
func (p *publisher) finish(ctx context.Context) {
	_, err := p.publish(ctx, !p.Elected)
	p.failure.log(context.WithoutCancel(ctx), err, "Cannot store the last status")
}

func (p *publisher) publish(ctx context.Context, stopped bool) (wrote bool, _ error) {
	configMaps, err := p.configMaps(stopped)
	if err != nil {
		return false, err
	}
	var firstErr error
	for _, cm := range configMaps {
		stored := p.recall(cm.Name)
		if maps.Equal(stored, cm.Data) {
			continue
		}
		wrote = true
		p.remember(cm.Name, cm.Data) // first, so that a deletion right after the write is not overwritten here
		if err := p.cluster.PutState(ctx, cm, stored != nil); err != nil {
			p.remember(cm.Name, map[string]string{}) // it may or may not have been stored
			if firstErr == nil {
				firstErr = err
			}
		}
	}
	return wrote, firstErr
}

func (p *publisher) configMaps(stopped bool) ([]*corev1.ConfigMap, error) {
	controller := state.Controller{
		Namespace: p.Owner.Namespace, Instance: p.Owner.Instance, Stopped: stopped, Observe: p.Observe, Settings: p.Settings,
	}
	if p.Elected {
		controller.Lease = p.Owner.Lease()
	}
	header, err := controller.ConfigMap()
	if err != nil {
		return nil, err
	}
	var shards [state.Shards][]state.Component
	for _, c := range p.board.all() {
		if shard := state.ShardOf(c.record.Key()); len(c.record.Conditions) > 0 || c.record.UID != "" {
			shards[shard] = append(shards[shard], c.record)
		}
	}
	configMaps := []*corev1.ConfigMap{header}
	for shard, records := range shards {
		if len(records) == 0 && p.recall(state.ShardName(p.Owner.Instance, shard)) == nil {
			continue
		}
		cm, err := state.Shard(p.Owner.Namespace, p.Owner.Instance, shard, records)
		if err != nil {
			return nil, err
		}
		configMaps = append(configMaps, cm)
	}
	return configMaps, nil
}

func (p *publisher) recall(name string) map[string]string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stored[name]
}

func (p *publisher) remember(name string, data map[string]string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stored[name] = data
}
