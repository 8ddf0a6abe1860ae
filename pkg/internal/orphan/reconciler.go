package orphan

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/event"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/prune"
	"github.com/psm-project/psm/pkg/internal/store"
	"github.com/psm-project/psm/pkg/internal/watch"
)

const (
	// unwatchedRecheck is how often psm polls for what no watch shows: another instance, or a CSV outside the informer.
	unwatchedRecheck = 10 * time.Second
	firstRetry       = 100 * time.Millisecond
)

// Key is a cluster-scoped object of any kind.
type Key struct{ Kind, Name string }

func keyOf(o *prune.Object) Key { return Key{Kind: o.Kind, Name: o.Name} }

// Reconciler deletes an object once the CSV that owns it has been gone for Grace.
type Reconciler struct {
	Client *kube.Client
	CSVs   *observe.CSVs
	Owner  desired.Owner
	Grace  time.Duration
	// Expected reports whether this instance is about to create a CSV, or will once its manifest can be read.
	Expected func(csv desired.Key) bool
	Events   *event.Recorder
	// Deletions counts deletions by kind.
	Deletions *prometheus.CounterVec
	// Queue is the controller's source.
	Queue watch.Source[Key]

	mu        sync.Mutex
	informers map[string]*watch.Informer[prune.Object]
	backoff   workqueue.TypedRateLimiter[Key]
	// enforced has the namespaces that psm enforces now, and inScope all that it has ever enforced.
	enforced, inScope sets.Set[string]
	// absences has the time at which each object's owner was first missing.
	absences map[Key]prune.Absences
	// ambiguous has the objects whose incomplete labels have been logged.
	ambiguous sets.Set[Key]
}

// Reconcile deletes one object if it is due. It logs errors itself, together with their consequence.
func (r *Reconciler) Reconcile(ctx context.Context, key Key) (reconcile.Result, error) {
	r.mu.Lock()
	informer := r.informers[key.Kind]
	r.mu.Unlock()
	if informer == nil {
		return reconcile.Result{}, nil
	}
	object := informer.Get(desired.Key{Name: key.Name})
	if !r.isCandidate(ctx, key, object) {
		r.keep(key)
		r.backoff.Forget(key)
		return reconcile.Result{}, nil
	}
	wait, err := r.untilDue(ctx, object)
	if err != nil {
		r.keep(key)
		return r.retry(ctx, key, err, "Cannot tell whether an owner is gone; keeping what it owns"), nil
	}
	if wait == 0 {
		if err := r.collect(ctx, object); err != nil {
			return r.retry(ctx, key, err, "Cannot collect an object; retrying"), nil
		}
	}
	r.backoff.Forget(key)
	return reconcile.Result{RequeueAfter: wait}, nil
}

// isCandidate filters objects without sending a request. A watch requeues a filtered object if it becomes a candidate.
func (r *Reconciler) isCandidate(ctx context.Context, key Key, o *prune.Object) bool {
	r.mu.Lock()
	if o == nil {
		r.ambiguous.Delete(key)
		r.mu.Unlock()
		return false
	}
	inScope, enforced := r.inScope.Has(o.Owner.Namespace), r.enforced.Has(o.Owner.Namespace)
	if o.Incomplete && (inScope || o.Owner.Namespace == "") && !r.ambiguous.Has(key) {
		r.ambiguous.Insert(key)
		logr.FromContextOrDiscard(ctx).Info("Keeping an object whose owner labels are incomplete, as its owner is ambiguous",
			"kind", o.Kind, "name", o.Name, "owner", o.Owner.Name)
	}
	r.mu.Unlock()
	return inScope && !o.Incomplete && (!enforced || r.CSVs.Get(o.Owner) == nil) && !r.Expected(o.Owner)
}

// untilDue returns how long to wait before the next check, or zero if live reads show that the object may be deleted now.
func (r *Reconciler) untilDue(ctx context.Context, o *prune.Object) (time.Duration, error) {
	gone, err := OwnerGone(ctx, r.Client, o.Owner)
	if err != nil || !gone {
		r.keep(keyOf(o))
		return unwatchedRecheck, err
	}
	due, watched := r.noteAbsence(o)
	switch wait := time.Until(due); {
	case wait > 0 && watched:
		return wait, nil
	case wait > 0:
		return min(wait, unwatchedRecheck), nil
	}
	elsewhere, err := store.Expected(ctx, r.Client, r.Owner.Namespace, r.Owner.Instance)
	if err != nil || elsewhere[o.Owner] {
		r.keep(keyOf(o))
		return unwatchedRecheck, err
	}
	return 0, nil
}

// noteAbsence returns the end of an object's grace period, and whether a watch would show the owner coming back.
func (r *Reconciler) noteAbsence(o *prune.Object) (due time.Time, watched bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := keyOf(o)
	if _, known := r.absences[key][o.Owner]; !known {
		r.absences[key] = prune.Absences{o.Owner: time.Now()}
	}
	due, _ = o.Due(r.absences[key], r.Grace)
	return due, r.enforced.Has(o.Owner.Namespace)
}

// keep resets an object's grace period.
func (r *Reconciler) keep(key Key) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.absences, key)
}

func (r *Reconciler) collect(ctx context.Context, o *prune.Object) error {
	err := Delete(ctx, r.Client, o)
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil // the watch requeues the object if it still exists
	}
	if err != nil {
		return err
	}
	r.Deletions.WithLabelValues(o.Kind).Inc()
	logr.FromContextOrDiscard(ctx).Info("Deleted an object that a CSV left behind", "kind", o.Kind, "name", o.Name, "owner", o.Owner.String())
	r.Events.Normal(o.Owner, "", event.Collected, fmt.Sprintf("Deleted %s %s, which this CSV left behind", o.Kind, o.Name))
	return nil
}

// retry requeues with backoff, and logs only the first of consecutive failures.
func (r *Reconciler) retry(ctx context.Context, key Key, err error, message string) reconcile.Result {
	if ctx.Err() == nil && r.backoff.NumRequeues(key) == 0 {
		logr.FromContextOrDiscard(ctx).Error(err, message)
	}
	return reconcile.Result{RequeueAfter: r.backoff.When(key)}
}

// Start watches the metadata of the objects that name an owner. Until it is called, the Reconciler does nothing.
func (r *Reconciler) Start(cache *watch.Cache) {
	informers := map[string]*watch.Informer[prune.Object]{}
	for _, kind := range collectable {
		informers[kind.Kind] = watch.New(cache, watch.Kind[*metav1.PartialObjectMetadata, prune.Object]{
			Name: kind.Kind, List: kube.MetadataList(kind), Labels: watch.Selector(prune.LabelOwner),
			Keep: func(m *metav1.PartialObjectMetadata, _ *prune.Object) *prune.Object {
				return prune.ObjectOf(kind.Kind, m)
			},
			Index: func(o *prune.Object) []string { return []string{o.Owner.Namespace, o.Owner.String()} },
		}, watch.Handlers[prune.Object]{
			Changed:   func(before, after *prune.Object) { r.Queue.Add(keyOf(cmp.Or(after, before))) },
			Refreshed: func(string) { r.queue(informers[kind.Kind].In(metav1.NamespaceNone)) },
		})
	}
	r.mu.Lock()
	r.informers, r.absences, r.ambiguous = informers, map[Key]prune.Absences{}, sets.New[Key]()
	r.backoff = workqueue.NewTypedItemExponentialFailureRateLimiter[Key](firstRetry, unwatchedRecheck)
	r.mu.Unlock()
	for _, informer := range informers {
		informer.Use(metav1.NamespaceNone)
	}
}

// Use sets the enforced namespaces. A namespace that is no longer enforced stays in scope, because its last CSV may have left objects.
func (r *Reconciler) Use(namespaces ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	enforced := sets.New(namespaces...)
	changed := enforced.SymmetricDifference(r.enforced)
	r.enforced, r.inScope = enforced, enforced.Union(r.inScope)
	for _, informer := range r.informers {
		r.queue(informer.Lookup(changed.UnsortedList()...))
	}
}

// OwnerChanged restarts the grace period of a CSV's objects. Call it when the CSV appears, disappears or is no longer expected.
func (r *Reconciler) OwnerChanged(csv desired.Key) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, informer := range r.informers {
		for _, object := range informer.Lookup(csv.String()) {
			delete(r.absences, keyOf(object))
			r.Queue.Add(keyOf(object))
		}
	}
}

func (r *Reconciler) queue(objects []*prune.Object) {
	for _, object := range objects {
		r.Queue.Add(keyOf(object))
	}
}
