// Package engine is the controller. It runs five loops, each on a queue of its
// own, so that nothing slow stands between a drift and its repair:
//
//	enforcer   makes each CSV match its manifest, and retires those without one
//	resolver   finds providers for required APIs
//	reporter   turns what the others found, and the workloads, into conditions
//	publisher  stores the conditions
//	collector  deletes what CSVs left behind
//
// They read the cluster through a view, and meet only on the board.
package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/cluster"
	"github.com/psm-project/psm/pkg/internal/dependency"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/election"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/prune"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/work"
)

const (
	// enforceWorkers is how many CSV writes may be in flight. More only queue up in the API server.
	enforceWorkers = 8
	resolveWorkers = 4
	// farewell is how long a stopping leader spends on its last Events and status, while the standby waits.
	farewell = time.Second
)

// Config is what an instance was told to do.
type Config struct {
	Owner desired.Owner
	// Elected is set when the instance holds its Lease while it runs.
	Elected bool
	// Settings is stored for `psm diff`.
	Settings state.Settings

	// Topology is read from the cluster if it is empty.
	Topology component.Topology
	Ignore   desired.IgnoreRules
	prune.Policy
	PruneGrace    time.Duration
	DegradedAfter time.Duration

	Resolver dependency.Resolver
	// Approval is that of the Subscriptions to create. If it is empty, none are.
	Approval v1alpha1.Approval

	ClusterOperator, ReleaseVersion string
	Metrics                         prometheus.Registerer
}

// engine is what the loops share.
type engine struct {
	Config
	cluster *cluster.Cluster
	board   *board
	view    *view
	queues  *queues
	events  *announcer
	metrics *metrics
	// ownerChanged tells the collector of a CSV that has come or gone, or that psm no longer means to create.
	ownerChanged func(desired.Key)
}

type queues struct {
	enforce, resolve, report *work.Queue[desired.Key]
	collect                  *work.Queue[ownedKey]
	publish, operator        *work.Queue[struct{}]
}

// Run enforces the manifests until ctx ends. It outlives every fault of the cluster.
func Run(ctx context.Context, c *cluster.Cluster, config Config, manifests *desired.Feed) error {
	e := &engine{Config: config, cluster: c, board: newBoard()}
	e.metrics = newMetrics(e.board)
	if err := config.Metrics.Register(e.metrics); err != nil {
		return fmt.Errorf("register psm's metrics: %w", err)
	}
	defer config.Metrics.Unregister(e.metrics)
	if stored := e.awaitState(ctx); stored != nil {
		e.run(ctx, stored, manifests)
	}
	return nil
}

func (e *engine) run(ctx context.Context, stored *cluster.State, manifests *desired.Feed) {
	e.queues = &queues{
		enforce: work.NewQueue[desired.Key]("psm-enforce"), resolve: work.NewQueue[desired.Key]("psm-resolve"),
		report: work.NewQueue[desired.Key]("psm-report"), collect: work.NewQueue[ownedKey]("psm-collect"),
		publish: work.NewQueue[struct{}](""), operator: work.NewQueue[struct{}](""),
	}
	e.board.restore(stored.Instances)
	e.events = newAnnouncer(e)
	e.view = newView(ctx, e)
	collector := newCollector(ctx, e)
	e.ownerChanged = collector.ownerChanged
	resolver := newResolver(e)
	publisher := newPublisher(ctx, e, stored.ConfigMaps)
	apply := func(set *desired.Set) {
		e.view.apply(ctx, set)
		resolver.apply(ctx, set)
		collector.recheckAll()
	}
	apply(manifests.Current())

	var loops sync.WaitGroup
	loops.Go(func() { e.queues.enforce.Run(ctx, enforceWorkers, (&enforcer{e}).Reconcile) })
	loops.Go(func() { e.queues.resolve.Run(ctx, resolveWorkers, resolver.Reconcile) })
	loops.Go(func() { e.queues.report.Run(ctx, 1, (&reporter{e}).Reconcile) })
	loops.Go(func() { e.queues.collect.Run(ctx, 1, collector.Reconcile) })
	loops.Go(func() { e.queues.publish.Run(ctx, 1, publisher.Reconcile) })
	loops.Go(func() { e.queues.operator.Run(ctx, 1, newOperator(ctx, e).Reconcile) })
	loops.Go(func() { e.events.run(ctx) })
	for ctx.Err() == nil {
		select {
		case <-manifests.Changed():
			apply(manifests.Current())
		case <-ctx.Done():
		}
	}
	loops.Wait()

	if !errors.Is(context.Cause(ctx), election.ErrLost) {
		last, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewell)
		defer cancel()
		publisher.finish(last)
		e.events.drain(last)
	}
}

// awaitState returns nil if ctx ends first. Without the stored state, psm could recreate a CSV that was replaced.
func (e *engine) awaitState(ctx context.Context) *cluster.State {
	var failure repeatedError
	for {
		stored, err := e.cluster.ReadState(ctx, e.Owner)
		if err == nil {
			for _, problem := range stored.Problems {
				logr.FromContextOrDiscard(ctx).Error(problem, "Going on without part of the stored state")
			}
			return stored
		}
		failure.log(ctx, err, "Cannot start enforcing; retrying")
		if !kube.Sleep(ctx, time.Second) {
			return nil
		}
	}
}

// behindWrites waits for a lull in CSV writes. It gives up after a second, or after patience while there is a backlog.
func (e *engine) behindWrites(ctx context.Context, patience time.Duration) {
	// The lull lets a repair reach those who watch the CSV before the API server gets more to do.
	const lull = 25 * time.Millisecond
	for start := time.Now(); !e.queues.enforce.IdleFor(lull); {
		waited := time.Since(start)
		if waited > patience || (waited > time.Second && e.queues.enforce.Waiting() <= enforceWorkers) || !kube.Sleep(ctx, lull) {
			return
		}
	}
}

// repeatedError logs an error once for as long as it lasts.
type repeatedError struct{ last string }

func (r *repeatedError) log(ctx context.Context, err error, message string) {
	switch {
	case err == nil:
		r.last = ""
	case ctx.Err() == nil && err.Error() != r.last:
		r.last = err.Error()
		logr.FromContextOrDiscard(ctx).Error(err, message)
	}
}
