package observe

import (
	"bytes"
	"cmp"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/text"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// APIs follows which CRDs exist and which APIServices are unavailable, while some component owns one.
type APIs struct {
	Conversions    *Conversions
	crds, services *byName
}

// byName watches a cluster-scoped kind, and caches only an apiState of each object.
type byName struct {
	informer *watch.Informer[apiState]
	interest watch.Interest
}

type apiState struct {
	name, fault string
	// hasWebhook is set for a CRD with a conversion webhook. Only such a CRD has its generation here.
	hasWebhook bool
	generation int64
}

// crdStateOf detects a conversion webhook from the managed fields. No other field of a CRD is named webhook.
func crdStateOf(object *metav1.PartialObjectMetadata, _ *apiState) *apiState {
	for _, entry := range object.ManagedFields {
		if entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:webhook"`)) {
			return &apiState{name: object.Name, hasWebhook: true, generation: object.Generation}
		}
	}
	return &apiState{name: object.Name}
}

// NewAPIs watches nothing until a component is tracked.
func NewAPIs(cache *watch.Cache, c *kube.Client, queue Queue) *APIs {
	a := &APIs{crds: &byName{}, services: &byName{}}
	a.Conversions = &Conversions{client: c, crds: a.crds, queue: queue, probes: map[string]probe{}}
	a.crds.informer = watch.New(cache, watch.Kind[*metav1.PartialObjectMetadata, apiState]{
		Name: kube.CRDKind.Kind, List: kube.MetadataList(kube.CRDKind), Optional: true, Keep: crdStateOf,
	}, a.crds.handlers(queue))
	a.services.informer = watch.New(cache, watch.Kind[*unstructured.Unstructured, apiState]{
		Name: kube.APIServiceKind.Kind, List: kube.UnstructuredList(kube.APIServiceKind), Optional: true, Keep: unavailableAPIService,
	}, a.services.handlers(queue))
	return a
}

func (b *byName) handlers(queue Queue) watch.Handlers[apiState] {
	b.interest.Changed = func(names ...string) {
		if len(names) > 0 {
			b.informer.Use("")
		} else {
			b.informer.Use()
		}
	}
	return watch.Handlers[apiState]{
		Changed:   func(before, after *apiState) { queue.Add(b.interest.In(cmp.Or(after, before).name)...) },
		Refreshed: func(string) { queue.AddBacklog(b.interest.Components()...) },
	}
}

type withConditions struct {
	Status struct {
		Conditions []metav1.Condition `json:"conditions"`
	} `json:"status"`
}

func conditionOf(u *unstructured.Unstructured, conditionType string, status metav1.ConditionStatus) (string, bool) {
	for _, c := range kube.Fields[withConditions](u).Status.Conditions {
		if c.Type == conditionType && c.Status == status {
			return text.Join(": ", c.Reason, c.Message), true
		}
	}
	return "", false
}

func unavailableAPIService(service *unstructured.Unstructured, _ *apiState) *apiState {
	if cause, unavailable := conditionOf(service, "Available", metav1.ConditionFalse); unavailable {
		return &apiState{name: service.GetName(), fault: fmt.Sprintf("APIService %s is unavailable: %s", service.GetName(), cause)}
	}
	return nil
}

// Track queues a component when one of these CRDs or APIServices changes.
func (a *APIs) Track(component desired.Key, crds, services []string) {
	a.crds.interest.Set(component, crds...)
	a.services.interest.Set(component, services...)
}

// Observe fills in the faults of the APIs that a tracked CSV owns.
func (a *APIs) Observe(owned desired.Version, o *health.Observation) {
	crds, services := watch.State{Phase: watch.Current}, watch.State{Phase: watch.Current}
	for _, crd := range owned.CRDs {
		crds = a.crds.informer.State("")
		switch live := a.crds.informer.Get(desired.Key{Name: crd.Name}); {
		case !crds.Usable():
		case live == nil:
			o.MissingCRDs = append(o.MissingCRDs, crd.Name)
		case live.hasWebhook:
			a.Conversions.observe(live, o)
		}
	}
	for _, name := range owned.APIServices {
		services = a.services.informer.State("")
		if service := a.services.informer.Get(desired.Key{Name: name}); services.Usable() && service != nil {
			o.UnavailableAPIs = append(o.UnavailableAPIs, service.fault)
		}
	}
	o.Unread.APIs = cmp.Or(crds.Fault(), services.Fault(), o.Unread.APIs)
	o.Unread.WorkloadsPending = o.Unread.WorkloadsPending || crds.Phase == watch.Pending || services.Phase == watch.Pending
}

// Existing counts how many of some tracked CRDs are known to exist.
func (a *APIs) Existing(crds []string) (count int) {
	for _, name := range crds {
		if a.crds.informer.Get(desired.Key{Name: name}) != nil {
			count++
		}
	}
	return count
}
