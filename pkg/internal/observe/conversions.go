package observe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/psm-project/psm/pkg/internal/crd"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// No watch shows whether a conversion webhook works, so psm asks again after these periods.
const brokenProbePeriod, workingProbePeriod, probeTimeout = 2 * time.Second, 30 * time.Second, 10 * time.Second

// Conversions finds the owned CRDs whose conversion webhook fails. A small controller reads one object of each served version.
type Conversions struct {
	Due watch.Source[string]

	client *kube.Client
	crds   *byName
	queue  Queue

	mu     sync.Mutex
	probes map[string]probe
}

// probe is the last result for a generation of a CRD. err is set if the probe itself failed.
type probe struct {
	generation int64
	fault      string
	err        error
}

func (c *Conversions) observe(live *apiState, o *health.Observation) {
	c.mu.Lock()
	last := c.probes[live.name]
	c.mu.Unlock()
	switch {
	case last.generation != live.generation:
		o.Unread.WorkloadsPending = true
		c.Due.Add(live.name)
	case last.fault != "":
		o.BrokenConversions = append(o.BrokenConversions, last.fault)
	}
	o.Unread.APIs = cmp.Or(o.Unread.APIs, last.err)
}

// Reconcile probes one CRD.
func (c *Conversions) Reconcile(ctx context.Context, name string) (reconcile.Result, error) {
	live := c.crds.informer.Get(desired.Key{Name: name})
	if live == nil || !live.hasWebhook || len(c.crds.interest.In(name)) == 0 {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.probes, name)
		return reconcile.Result{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	next := probe{generation: live.generation}
	next.fault, next.err = c.probe(ctx, name)

	c.mu.Lock()
	last := c.probes[name]
	c.probes[name] = next
	c.mu.Unlock()
	if last != next {
		c.queue.Add(c.crds.interest.In(name)...)
	}
	if next.fault != "" || (next.err != nil && !apierrors.IsForbidden(next.err)) {
		return reconcile.Result{RequeueAfter: brokenProbePeriod}, nil
	}
	return reconcile.Result{RequeueAfter: workingProbePeriod}, nil
}

// probe leaves out the webhook's error message, which may quote an object.
func (c *Conversions) probe(ctx context.Context, name string) (fault string, _ error) {
	live := &crd.CRD{}
	if found, err := c.client.Find(ctx, desired.Key{Name: name}, live); !found || len(live.Spec.Versions) == 1 {
		return "", err
	}
	if service := crd.WebhookService(live); service != nil {
		key := desired.Key{Namespace: service.Namespace, Name: service.Name}
		if found, err := c.client.Find(ctx, key, kube.Metadata(kube.ServiceKind, key)); !found && err == nil {
			return fmt.Sprintf("the conversion webhook of CRD %s is at Service %s, which does not exist", name, key), nil
		}
	}
	for _, version := range live.Spec.Versions {
		if !version.Served {
			continue
		}
		err := c.client.ListOne(ctx, schema.GroupVersionResource{Group: live.Spec.Group, Version: version.Name, Resource: live.Spec.Names.Plural})
		if err != nil && (strings.Contains(err.Error(), "conversion webhook") || errors.Is(err, context.DeadlineExceeded)) {
			return fmt.Sprintf("the conversion webhook of CRD %s fails; for the cause, run kubectl get -A %s.%s.%s",
				name, live.Spec.Names.Plural, version.Name, live.Spec.Group), nil
		}
		if client.IgnoreNotFound(err) != nil {
			return "", err
		}
	}
	return "", nil
}
