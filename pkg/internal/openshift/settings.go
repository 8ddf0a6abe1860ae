// Package openshift watches OpenShift's Infrastructure and APIServer objects, for the topology and the TLS profile.
// It also reads the cluster's settings for images.
package openshift

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	configv1 "github.com/openshift/api/config/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/platform"
	"github.com/psm-project/psm/pkg/internal/watch"
)

const singleton = "cluster"

// ErrPending is a Setting's error until its first read has ended.
var ErrPending = errors.New("not read yet")

var (
	errNoAPI            = errors.New("the cluster does not serve " + configv1.GroupName)
	errNoInfrastructure = errors.New("there is no Infrastructure named " + singleton + "; restore it, or set --topology")
)

// Settings are the cluster's topology and TLS profile.
type Settings struct {
	Topology *Setting[component.Topology]
	TLS      *Setting[platform.TLS]
	// Seen is set once the cluster is known to be OpenShift. After that, a 404 no longer means plain Kubernetes.
	Seen atomic.Bool
}

// NewSettings watches nothing until Follow is called. It calls changed when a Setting may have changed.
func NewSettings(cache *watch.Cache, c *kube.Client, changed func()) *Settings {
	s := &Settings{}
	s.Topology = &Setting[component.Topology]{seen: &s.Seen, withoutAPI: component.HighlyAvailable}
	s.TLS = &Setting[platform.TLS]{seen: &s.Seen, withoutObject: &platform.TLS{}}
	s.Topology.informer = informer(cache, c, s.Topology, "Infrastructure", &configv1.InfrastructureList{}, platform.TopologyOf, changed)
	s.TLS.informer = informer(cache, c, s.TLS, "APIServer", &configv1.APIServerList{},
		func(a *configv1.APIServer) platform.TLS { return platform.TLSOf(a.Spec.TLSSecurityProfile) }, changed)
	return s
}

// Remember marks the cluster as OpenShift, as an earlier process recorded, and drops any value inferred from a 404.
func (s *Settings) Remember() {
	if !s.Seen.Swap(true) {
		s.Topology.forget()
		s.TLS.forget()
	}
}

func informer[O client.Object, T any](
	cache *watch.Cache, c *kube.Client, s *Setting[T], kind string, list client.ObjectList, valueOf func(O) T, changed func(),
) *watch.Informer[T] {
	return watch.New(cache, watch.Kind[O, T]{
		Name: kind, List: list, Fields: watch.Named(singleton),
		Keep: func(object O, _ *T) *T { return new(valueOf(object)) },
		Explain: func(ctx context.Context, err error) error {
			// Only the absence of the whole group shows plain Kubernetes. A wrong guess would roll the pods.
			if apierrors.IsNotFound(err) {
				if _, groupErr := c.Resources(ctx, configv1.GroupVersion); apierrors.IsNotFound(groupErr) {
					return fmt.Errorf("%w: %w", errNoAPI, groupErr)
				}
			}
			return fmt.Errorf("read %s %s: %w", kind, singleton, err)
		},
	}, watch.OnAnyChange[T](func() {
		_, _ = s.Get() // caches the value, in case the object is deleted before anyone asks
		changed()
	}))
}

// Setting is one value from OpenShift's configuration.
type Setting[T any] struct {
	withoutAPI T
	// withoutObject is the value when only the object is missing. If it is nil, the value is then unknown.
	withoutObject *T
	informer      *watch.Informer[T]
	seen          *atomic.Bool

	mu    sync.Mutex
	known *T
}

// Follow starts the watch.
func (s *Setting[T]) Follow() { s.informer.Use("") }

// Unfollow stops the watch.
func (s *Setting[T]) Unfollow() { s.informer.Use() }

// Get returns the last known value. It fails only if no value was ever known.
func (s *Setting[T]) Get() (T, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	current, err := s.current()
	if err == nil {
		s.known = &current
	}
	if s.known == nil {
		return current, err
	}
	return *s.known, nil
}

func (s *Setting[T]) forget() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.known = nil
}

// Blind says why the last value may be out of date, unless the error is recent and transient.
func (s *Setting[T]) Blind() error {
	if state := s.informer.State(""); state.Phase == watch.Unreadable {
		return state.Err
	}
	return nil
}

func (s *Setting[T]) current() (value T, _ error) {
	state := s.informer.State("")
	found := cmp.Or(s.informer.Get(client.ObjectKey{Name: singleton}), s.withoutObject)
	switch {
	case state.Phase == watch.Pending:
		return value, ErrPending
	case errors.Is(state.Err, errNoAPI) && !s.seen.Load():
		return s.withoutAPI, nil
	case errors.Is(state.Err, errNoAPI):
		return value, fmt.Errorf("%w, although it has been OpenShift; if it is no longer, delete psm's ConfigMap *.controller and restart it", errNoAPI)
	case state.Err != nil:
		return value, state.Err
	}
	s.seen.Store(true)
	if found == nil {
		return value, errNoInfrastructure
	}
	return *found, nil
}
