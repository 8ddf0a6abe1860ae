package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	configv1 "github.com/openshift/api/config/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/platform"
)

// singleton is the name of every OpenShift configuration object.
const singleton = "cluster"

var (
	errNotOpenShift     = errors.New("the cluster has no " + configv1.GroupName)
	errNoInfrastructure = errors.New("there is no Infrastructure named " + singleton + "; restore it, or set --topology")
)

// Setting is one value from OpenShift's configuration, followed live.
type Setting[T any] struct {
	// withoutAPI is the value on plain Kubernetes.
	withoutAPI T
	// withoutObject is the value when only the object is missing, or nil if that decides nothing.
	withoutObject *T
	mirror        *kube.Mirror[T]

	mu    sync.Mutex
	known *T
}

// Get returns the last value that was certain. It fails only if there has never been one.
func (s *Setting[T]) Get() (T, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.mirror.Err()
	current, err := s.interpret(s.mirror.Get(singleton), err)
	if err == nil {
		s.known = &current
	}
	if s.known == nil {
		return current, err
	}
	return *s.known, nil
}

func (s *Setting[T]) interpret(found *T, err error) (value T, _ error) {
	switch found = cmp.Or(found, s.withoutObject); {
	case errors.Is(err, errNotOpenShift):
		return s.withoutAPI, nil
	case err != nil:
		return value, err
	case found == nil:
		return value, errNoInfrastructure
	}
	return *found, nil
}

func watchSetting[P metav1.Object, T any](ctx context.Context, s *Setting[T], source configSource[P], keep func(P) *T, changed func()) *Setting[T] {
	s.mirror = kube.NewMirror(kube.Handlers[T]{Refreshed: func() {
		_, _ = s.Get() // remembers the value, in case it is gone before anyone asks
		changed()
	}})
	go kube.Follow(ctx, s.mirror, source.kind, source, keep)
	return s
}

func readSetting[P metav1.Object, T any](ctx context.Context, s *Setting[T], source configSource[P], keep func(P) *T) (T, error) {
	var found *T
	_, err := source.List(ctx, func(object P) { found = keep(object) })
	return s.interpret(found, err)
}

func topologySetting() *Setting[component.Topology] {
	return &Setting[component.Topology]{withoutAPI: component.HighlyAvailable}
}

func tlsSetting() *Setting[platform.TLS] {
	return &Setting[platform.TLS]{withoutObject: &platform.TLS{}}
}

func topologyOf(i *configv1.Infrastructure) *component.Topology { return new(platform.TopologyOf(i)) }
func tlsOf(a *configv1.APIServer) *platform.TLS {
	return new(platform.TLSOf(a.Spec.TLSSecurityProfile))
}

// WatchTopology follows the control plane's topology until ctx ends.
func (c *Cluster) WatchTopology(ctx context.Context, changed func()) *Setting[component.Topology] {
	return watchSetting(ctx, topologySetting(), c.infrastructures(), topologyOf, changed)
}

// WatchTLS follows the cluster's TLS profile until ctx ends.
func (c *Cluster) WatchTLS(ctx context.Context, changed func()) *Setting[platform.TLS] {
	return watchSetting(ctx, tlsSetting(), c.apiServers(), tlsOf, changed)
}

// ReadTopology reads the control plane's topology once.
func (c *Cluster) ReadTopology(ctx context.Context) (component.Topology, error) {
	return readSetting(ctx, topologySetting(), c.infrastructures(), topologyOf)
}

// ReadTLS reads the cluster's TLS profile once.
func (c *Cluster) ReadTLS(ctx context.Context) (platform.TLS, error) {
	return readSetting(ctx, tlsSetting(), c.apiServers(), tlsOf)
}

// configSource is one named object of config.openshift.io.
type configSource[P metav1.Object] struct {
	api        *kube.Client
	kind, name string
	list       func(context.Context, metav1.ListOptions) ([]P, string, error)
	watch      func(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// configClient is the part of a generated client that reads.
type configClient[L metav1.ListInterface] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

func newConfigSource[O any, P kube.Object[O], L metav1.ListInterface](
	c *Cluster, kind, name string, client configClient[L], items func(L) []O,
) configSource[P] {
	list := func(ctx context.Context, options metav1.ListOptions) ([]P, string, error) {
		result, err := client.List(ctx, options)
		if err != nil {
			return nil, "", err
		}
		var objects []P
		for _, item := range items(result) {
			objects = append(objects, &item)
		}
		return objects, result.GetResourceVersion(), nil
	}
	return configSource[P]{api: c.api, kind: kind, name: name, list: list, watch: client.Watch}
}

func (c *Cluster) infrastructures() configSource[*configv1.Infrastructure] {
	return newConfigSource(c, "Infrastructure", singleton, c.openshift.Infrastructures(),
		func(l *configv1.InfrastructureList) []configv1.Infrastructure { return l.Items })
}

func (c *Cluster) apiServers() configSource[*configv1.APIServer] {
	return newConfigSource(c, "APIServer", singleton, c.openshift.APIServers(),
		func(l *configv1.APIServerList) []configv1.APIServer { return l.Items })
}

func (s configSource[P]) List(ctx context.Context, visit func(P)) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	objects, version, err := s.list(ctx, metav1.ListOptions{FieldSelector: kube.Named("", s.name).Fields})
	if apierrors.IsNotFound(err) {
		// Only the absence of the whole group shows plain Kubernetes. A wrong guess would roll the pods.
		if _, groupErr := s.api.Discover(ctx, configv1.GroupVersion); apierrors.IsNotFound(groupErr) {
			return "", fmt.Errorf("%w: %w", errNotOpenShift, groupErr)
		}
	}
	if err != nil {
		return "", fmt.Errorf("read %s %s: %w", s.kind, s.name, err)
	}
	for _, object := range objects {
		visit(object)
	}
	return version, nil
}

func (s configSource[P]) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.FieldSelector = kube.Named("", s.name).Fields
	return s.watch(ctx, options)
}
