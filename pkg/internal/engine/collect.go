package engine

import (
	"context"
	"sync"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/psm-project/psm/pkg/internal/cluster"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/prune"
)

// ownedKey is a cluster-scoped object of any kind.
type ownedKey struct{ kind, name string }

type collector struct {
	*engine
	failure repeatedError
	// reported has the objects whose incomplete labels have been logged.
	reported map[ownedKey]bool

	mu sync.Mutex
	// mirrors is empty unless the instance prunes.
	mirrors map[string]*kube.Mirror[prune.Object]
	// absences has, for each object, since when its owner has been missing.
	absences map[ownedKey]prune.Absences
}

func newCollector(ctx context.Context, e *engine) *collector {
	c := &collector{engine: e, reported: map[ownedKey]bool{}, absences: map[ownedKey]prune.Absences{}}
	if !e.Prune || e.Observe {
		return c
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.mirrors = e.cluster.WatchOwned(ctx, kube.Handlers[prune.Object]{Refreshed: c.recheckAll, Changed: func(before, after *prune.Object) {
		if after == nil {
			after = before
		}
		e.queues.collect.Add(ownedKey{after.Kind, after.Name})
	}})
	return c
}

func (c *collector) recheckAll() { c.recheck(func(*prune.Object) bool { return true }, false) }

// ownerChanged starts the grace period anew for all that a CSV owns.
func (c *collector) ownerChanged(owner desired.Key) {
	c.recheck(func(o *prune.Object) bool { return o.Owner.Name == owner.Name && (o.Owner == owner || o.Incomplete) }, true)
}

func (c *collector) recheck(concerned func(*prune.Object) bool, forget bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, mirror := range c.mirrors {
		for object := range mirror.All() {
			if key := (ownedKey{object.Kind, object.Name}); concerned(object) {
				if forget {
					delete(c.absences, key)
				}
				c.queues.collect.Add(key)
			}
		}
	}
}

// Reconcile deletes one object, if its owner has been gone for the grace period.
func (c *collector) Reconcile(ctx context.Context, key ownedKey) (time.Duration, error) {
	object := c.mirrors[key.kind].Get(key.name)
	if object == nil {
		delete(c.reported, key)
	}
	gone, err := c.ownerGone(ctx, key, object)
	absences := c.noteAbsence(key, object, gone)
	c.failure.log(ctx, err, "Cannot tell whether an owner is gone; keeping what it owns")
	if !gone {
		return 0, err
	}
	if due, _ := object.Due(absences, c.PruneGrace); time.Now().Before(due) {
		return max(time.Until(due), time.Millisecond), nil
	}
	elsewhere, err := c.cluster.Enforced(ctx, c.Owner.Namespace, c.Owner.Instance)
	if err != nil || elsewhere[object.Owner] {
		c.noteAbsence(key, object, false)
		return unwatchedRecheck, err
	}
	return 0, c.delete(ctx, object)
}

// ownerGone is true only after a live read. The mirror and the manifests can only show that an owner is alive.
func (c *collector) ownerGone(ctx context.Context, key ownedKey, o *prune.Object) (bool, error) {
	if o == nil {
		return false, nil
	}
	namespace := c.view.namespace(o.Owner.Namespace)
	if o.Incomplete && (namespace != nil || o.Owner.Namespace == "") && !c.reported[key] {
		c.reported[key] = true
		logr.FromContextOrDiscard(ctx).Info("Keeping an object whose owner labels are incomplete, as its owner is ambiguous",
			"kind", o.Kind, "name", o.Name, "owner", o.Owner.Name)
	}
	if o.Incomplete || namespace == nil || namespace.csvs.Get(o.Owner.Name) != nil {
		return false, nil
	}
	if card, found := c.board.get(o.Owner); found && card.record.ReplacedBy == "" {
		return false, nil // psm is about to create it, or will once its manifest can be read
	}
	return c.cluster.CSVGone(ctx, o.Owner)
}

func (c *collector) noteAbsence(key ownedKey, o *prune.Object, gone bool) prune.Absences {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !gone {
		delete(c.absences, key)
	} else if _, known := c.absences[key][o.Owner]; !known {
		c.absences[key] = prune.Absences{o.Owner: time.Now()}
	}
	return c.absences[key]
}

func (c *collector) delete(ctx context.Context, o *prune.Object) error {
	err := c.cluster.DeleteOwned(ctx, o)
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil // the watch brings what it has become
	}
	if c.failure.log(ctx, err, "Cannot collect an object; retrying"); err != nil {
		return err
	}
	c.metrics.deletions.WithLabelValues(o.Kind).Inc()
	logr.FromContextOrDiscard(ctx).Info("Deleted an object that a CSV left behind", "kind", o.Kind, "name", o.Name, "owner", o.Owner.String())
	c.events.add(cluster.CollectedEvent(o))
	return nil
}
