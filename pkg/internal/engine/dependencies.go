package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"

	"github.com/psm-project/psm/pkg/internal/cluster"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/resolve"
)

// resolvePeriod bounds how long a change goes unseen that no watch shows: a catalog's content, or a newly served API.
const resolvePeriod = 5 * time.Minute

// errUnsettled asks for a retry of a resolution whose outcome is likely to pass.
var errUnsettled = errors.New("the resolution is not settled")

type resolver struct {
	*engine
	// subscribing makes "list, then create" one step, as two components may need the same package.
	subscribing sync.Mutex

	mu      sync.Mutex
	watches map[string]*dependencyWatch
}

// dependencyWatch runs for a namespace while some component there requires an API.
type dependencyWatch struct {
	stop   context.CancelFunc
	copies *kube.Mirror[resolve.Neighbour]
}

func newResolver(e *engine) *resolver {
	return &resolver{engine: e, watches: map[string]*dependencyWatch{}}
}

func (r *resolver) apply(ctx context.Context, set *desired.Set) {
	r.mu.Lock()
	defer r.mu.Unlock()
	requires := func(c *desired.Revision) bool { return resolve.RequiresAny(c.CSV) }
	for namespace, watch := range r.watches {
		if !slices.ContainsFunc(set.In(namespace), requires) {
			watch.stop()
			delete(r.watches, namespace)
		}
	}
	for _, namespace := range set.Namespaces() {
		if r.watches[namespace] == nil && slices.ContainsFunc(set.In(namespace), requires) {
			r.watches[namespace] = r.watch(ctx, namespace)
		}
		r.view.resolveIn(namespace)
	}
}

func (r *resolver) watch(ctx context.Context, namespace string) *dependencyWatch {
	ctx, stop := context.WithCancel(ctx)
	changed := func() { r.view.resolveIn(namespace) }
	r.cluster.WatchOperatorGroups(ctx, namespace, changed)
	r.cluster.WatchCatalogs(ctx, namespace, changed)
	if global := r.Resolver.GlobalNamespace; global != namespace && global != "" {
		r.cluster.WatchCatalogs(ctx, global, changed)
	}
	return &dependencyWatch{stop: stop, copies: r.cluster.WatchCopies(ctx, namespace, changed)}
}

// Reconcile resolves what one component requires, and subscribes to what is missing if it was told to.
func (r *resolver) Reconcile(ctx context.Context, key desired.Key) (time.Duration, error) {
	component := r.view.manifests().Get(key)
	if component == nil || !resolve.RequiresAny(component.CSV) {
		return 0, nil
	}
	neighbours, err := r.neighbours(key.Namespace)
	if errors.Is(err, kube.ErrNotRead) {
		return 0, nil
	}
	var result resolve.Result
	if err == nil {
		result, err = r.Resolver.Resolve(ctx, component, neighbours)
	}
	if err != nil {
		r.conclude(ctx, key, health.Unknown(health.ResolutionFailed, err.Error()))
		return 0, err
	}
	err = r.subscribe(ctx, key, result.Installs)
	r.conclude(ctx, key, health.Dependencies(result, err))
	if err == nil && result.Passing() {
		err = errUnsettled
	}
	return resolvePeriod, err
}

func (r *resolver) conclude(ctx context.Context, key desired.Key, verdict health.Verdict) {
	if ctx.Err() == nil {
		r.board.update(key, func(c *card) { c.dependencies = verdict })
		r.queues.report.Add(key)
	}
}

func (r *resolver) neighbours(namespace string) ([]resolve.Neighbour, error) {
	r.mu.Lock()
	watch := r.watches[namespace]
	r.mu.Unlock()
	if watch == nil {
		return nil, kube.ErrNotRead
	}
	csvs := r.view.namespace(namespace).csvs
	if err := cmp.Or(csvs.Fault(), watch.copies.Fault()); err != nil {
		return nil, fmt.Errorf("read the CSVs in %s: %w", namespace, err)
	}
	var neighbours []resolve.Neighbour
	for csv := range csvs.All() {
		neighbours = append(neighbours, csv.Neighbour)
	}
	for copied := range watch.copies.All() {
		neighbours = append(neighbours, *copied)
	}
	for _, c := range r.view.manifests().In(namespace) {
		if card, _ := r.board.get(c.Key()); card.record.ReplacedBy == "" {
			neighbours = append(neighbours, resolve.NeighbourOf(c.CSV))
		}
	}
	return neighbours, nil
}

func (r *resolver) subscribe(ctx context.Context, key desired.Key, installs []resolve.Install) error {
	if r.Approval == "" || r.Observe || len(installs) == 0 {
		return nil
	}
	c, _ := r.board.get(key)
	if !c.finding.enforcing() {
		return nil
	}
	r.subscribing.Lock()
	defer r.subscribing.Unlock()
	for _, install := range installs {
		created, err := r.cluster.Subscribe(ctx, key.Namespace, install, r.Approval, r.Owner.Labels())
		if err != nil {
			return err
		}
		if created {
			logr.FromContextOrDiscard(ctx).Info("Subscribed to a dependency",
				"csv", key.String(), "package", install.Package, "channel", install.Channel, "catalog", install.Catalog.String())
			r.events.add(cluster.NewEvent(key, c.finding.uid, corev1.EventTypeNormal, eventSubscribed,
				fmt.Sprintf("Subscribed to package %s, channel %s, from catalog %s", install.Package, install.Channel, install.Catalog)))
		}
	}
	return nil
}
