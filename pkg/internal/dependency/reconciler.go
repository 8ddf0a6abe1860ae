package dependency

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/event"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/resolve"
	"github.com/psm-project/psm/pkg/internal/store"
	"github.com/psm-project/psm/pkg/internal/watch"
)

const (
	// resolvePeriod is how soon psm notices changes that no watch shows: a catalog's content, or a newly served API.
	resolvePeriod = 5 * time.Minute
	// firstRetry and longestRetry bound the backoff after a failure that is probably temporary.
	firstRetry, longestRetry = 2 * time.Second, 30 * time.Second
)

// Reconciler computes each component's DependenciesResolved condition. If Approval is set, it subscribes to missing packages.
type Reconciler struct {
	Client     *kube.Client
	Resolver   *Resolver
	CSVs       *observe.CSVs
	Components func() *desired.Components
	Statuses   *store.Statuses
	Events     *event.Recorder
	Owner      desired.Owner
	// Approval is the install plan approval of the Subscriptions that psm creates. If it is empty, psm creates none.
	Approval v1alpha1.Approval
	// Resolved is called with a component whose condition has changed. It must not block.
	Resolved func(component desired.Key)
	// Queue is the controller's source.
	Queue watch.Source[desired.Key]

	// These informers trigger a resolution. A resolution reads only copies from its informer, and lists the other kinds live.
	copies        *watch.Informer[observe.CSV]
	catalogs      *watch.Informer[resolve.Catalog]
	groups        *watch.Informer[observe.OperatorGroup]
	subscriptions *observe.Subscriptions

	backoff workqueue.TypedRateLimiter[desired.Key]
	// subscribing makes "list, then create" one step, as two components may need the same package.
	subscribing sync.Mutex

	mu sync.RWMutex
	// dependents lists the components with requirements, by namespace. The map is replaced, never modified.
	dependents map[string][]desired.Key
	outcomes   map[desired.Key]outcome
}

type outcome struct {
	condition health.Condition
	// awaitsSync is set when there are packages to subscribe to once the component is in sync.
	awaitsSync bool
}

// Condition returns the DependenciesResolved condition of a component with requirements. It is zero until the first resolution.
func (r *Reconciler) Condition(component desired.Key) health.Condition {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.outcomes[component].condition
}

// Reconcile resolves a component's newest manifest. It reports a failure in the condition, and returns no error.
func (r *Reconciler) Reconcile(ctx context.Context, key desired.Key) (reconcile.Result, error) {
	components := r.Components()
	if !needsAny(components.Component(key)) {
		r.backoff.Forget(key)
		r.setOutcome(key, outcome{})
		return reconcile.Result{}, nil
	}
	if r.CSVs.State(key.Namespace).Phase == watch.Pending || r.copies.State(key.Namespace).Phase == watch.Pending {
		return reconcile.Result{}, nil // the first list queues it again
	}
	next, settled := r.resolveAndSubscribe(ctx, key, components)
	if ctx.Err() != nil {
		return reconcile.Result{}, nil
	}
	r.setOutcome(key, next)
	r.Reported(key) // the component may have come into sync before awaitsSync was set
	if !settled {
		return reconcile.Result{RequeueAfter: r.backoff.When(key)}, nil
	}
	r.backoff.Forget(key)
	return reconcile.Result{RequeueAfter: resolvePeriod}, nil
}

func (r *Reconciler) resolveAndSubscribe(ctx context.Context, key desired.Key, components *desired.Components) (_ outcome, settled bool) {
	revision := components.Component(key).Newest()
	result, err := r.resolve(ctx, revision, components)
	if err != nil {
		return outcome{condition: health.Unknown(health.ResolutionFailed, err.Error())}, false
	}
	wanted := r.Approval != "" && len(result.Installs) > 0
	allowed := wanted && r.inSync(key)
	if allowed {
		err = r.subscribe(ctx, revision.Key(), result.Installs)
	}
	return outcome{condition: health.Dependencies(result, err), awaitsSync: wanted && !allowed}, err == nil && !result.Passing()
}

func (r *Reconciler) resolve(ctx context.Context, revision *desired.Revision, components *desired.Components) (resolve.Result, error) {
	namespace := revision.CSV.Namespace
	if err := cmp.Or(r.CSVs.State(namespace).Fault(), r.copies.State(namespace).Fault()); err != nil {
		return resolve.Result{}, fmt.Errorf("read the CSVs in %s: %w", namespace, err)
	}
	var planned []*desired.Revision
	for _, manifest := range components.In(namespace) {
		component, _ := components.Of(manifest.Key())
		if row, _ := r.Statuses.OfCSV(manifest.Key()); row.ReplacedBy == "" && components.Component(component).Newest() == manifest {
			planned = append(planned, manifest)
		}
	}
	live := slices.Concat(r.CSVs.In(namespace), r.copies.In(namespace))
	return r.Resolver.Resolve(ctx, revision, Neighbours(revision, live, planned))
}

func (r *Reconciler) setOutcome(component desired.Key, next outcome) {
	r.mu.Lock()
	previous := r.outcomes[component]
	r.outcomes[component] = next
	if next == (outcome{}) {
		delete(r.outcomes, component)
	}
	r.mu.Unlock()
	if previous.condition != next.condition {
		r.Resolved(component)
	}
}

// inSync reports whether this process has found a component's newest manifest in sync or held, and not paused.
func (r *Reconciler) inSync(component desired.Key) bool {
	newest := r.Components().Component(component).Newest()
	if newest == nil {
		return false
	}
	row, _ := r.Statuses.OfCSV(newest.Key())
	if rows := r.Statuses.Of(component).Rows(); newest.Bundle != nil && len(rows) == 1 {
		row = rows[0] // a bundle's only row has the name of the CSV in force, which may not be the newest
	}
	// An upgrade is held until its required APIs are served.
	wanted := meta.IsStatusConditionTrue(row.Conditions, health.InSync) || health.ConditionOf(row.Conditions, health.InSync).Reason == health.RolloutHeld
	return row.Assessed && wanted && !meta.IsStatusConditionTrue(row.Conditions, health.Paused)
}

func (r *Reconciler) subscribe(ctx context.Context, csv desired.Key, installs []resolve.Install) error {
	r.subscribing.Lock()
	defer r.subscribing.Unlock()
	var uid types.UID
	if live := r.CSVs.Get(csv); live != nil {
		uid = live.UID
	}
	for _, install := range installs {
		created, err := Subscribe(ctx, r.Client, csv.Namespace, install, r.Approval, r.Owner.Labels())
		if err != nil {
			return err
		}
		if created {
			logr.FromContextOrDiscard(ctx).Info("Subscribed to a dependency",
				"csv", csv.String(), "package", install.Package, "channel", install.Channel, "catalog", install.Catalog.String())
			r.Events.Normal(csv, uid, event.Subscribed,
				fmt.Sprintf("Subscribed to package %s, channel %s, from catalog %s", install.Package, install.Channel, install.Catalog))
		}
	}
	return nil
}

// Neighbours returns the CSVs that could provide what a revision requires. planned has the newest manifest of each
// component in the namespace. Other versions of the revision's operator are left out, because the revision replaces them.
func Neighbours(revision *desired.Revision, live []*observe.CSV, planned []*desired.Revision) []resolve.Neighbour {
	var neighbours []resolve.Neighbour
	own := revision.Version()
	for _, csv := range live {
		if !isOtherVersion(csv, own) {
			neighbours = append(neighbours, csv.Neighbour)
		}
	}
	for _, manifest := range planned {
		neighbour := resolve.NeighbourOf(manifest.CSV)
		neighbour.Package = manifest.Package
		if manifest.Key() == revision.Key() || addsTo(&neighbour, manifest.Version(), live) {
			neighbours = append(neighbours, neighbour)
		}
	}
	return neighbours
}

func isOtherVersion(csv *observe.CSV, version desired.Version) bool {
	return !csv.Copied && csv.Name != version.Name && csv.Version.Related(version)
}

// addsTo removes from a manifest the APIs that its live versions already own, and reports whether the manifest still counts.
// Otherwise a held or rolled-back version would look like a second owner of those APIs.
func addsTo(manifest *resolve.Neighbour, version desired.Version, live []*observe.CSV) bool {
	counts := true
	for _, csv := range live {
		if isOtherVersion(csv, version) {
			manifest.Owned = slices.DeleteFunc(manifest.Owned, func(api resolve.API) bool { return slices.Contains(csv.Neighbour.Owned, api) })
			counts = len(manifest.Owned) > 0
		}
	}
	return counts
}
