package observe

import (
	"errors"
	"slices"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/openshift"
	"github.com/psm-project/psm/pkg/internal/platform"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// Cluster has the informers that a pass over a component reads.
type Cluster struct {
	CSVs          *CSVs
	Objects       *Objects
	Workloads     *Workloads
	Warnings      *Warnings
	APIs          *APIs
	Subscriptions *Subscriptions
	Prerequisites *Prerequisites
	OpenShift     *openshift.Settings
}

// Listener connects a Cluster to its controller.
type Listener struct {
	// Enforced tells which CSVs are cached whole.
	Enforced func(csv desired.Key) bool
	Queue    Queue
	// QueueAll is for a change that may concern any component.
	QueueAll func()
	CSVs     watch.Handlers[CSV]
}

// NewCluster sends no request, and watches nothing until Use is called.
func NewCluster(cache *watch.Cache, c *kube.Client, owner desired.Owner, l Listener) *Cluster {
	return &Cluster{
		CSVs:          NewCSVs(cache, owner, l.Enforced, l.Queue, l.CSVs),
		Objects:       NewObjects(cache, l.Queue),
		Workloads:     NewWorkloads(cache, l.Queue),
		Warnings:      NewWarnings(cache, c, l.Queue),
		APIs:          NewAPIs(cache, c, l.Queue),
		Subscriptions: NewSubscriptions(cache, l.Queue),
		Prerequisites: NewPrerequisites(cache, l.QueueAll),
		OpenShift:     openshift.NewSettings(cache, c, l.QueueAll),
	}
}

// Use starts the watches that the manifests and the namespaces need, all at once, and stops the others.
func (c *Cluster) Use(set *desired.Set, fixedTopology component.Topology, namespaces []string) {
	c.CSVs.Use(namespaces...)
	revisions := set.All()
	for _, revision := range revisions {
		c.Prerequisites.Follow(revision.Prerequisites)
	}
	if fixedTopology == "" && slices.ContainsFunc(revisions, func(r *desired.Revision) bool { return r.FollowsTopology }) {
		c.OpenShift.Topology.Follow()
	} else {
		c.OpenShift.Topology.Unfollow()
	}
	if slices.ContainsFunc(revisions, func(r *desired.Revision) bool { return r.TLSFlagsFor != nil }) {
		c.OpenShift.TLS.Follow()
	} else {
		c.OpenShift.TLS.Unfollow()
	}
	c.Workloads.Use(namespaces...)
}

// Forget ends every interest of a component.
func (c *Cluster) Forget(key desired.Key) {
	c.CSVs.Forget(key)
	c.Objects.Track(key, nil)
	c.Workloads.Forget(key)
	c.Warnings.Track(key, nil)
	c.APIs.Track(key, nil, nil)
	c.Subscriptions.Forget(key)
}

// Platform returns what a revision needs of OpenShift's configuration.
func (c *Cluster) Platform(revision *desired.Revision, fixedTopology component.Topology) (platform.Platform, *rollout.Obstacle) {
	p, err := revision.Platform(fixedTopology,
		func() (component.Topology, error) { return follow(c.OpenShift.Topology) },
		func() (platform.TLS, error) { return follow(c.OpenShift.TLS) })
	switch {
	case errors.Is(err, openshift.ErrPending):
		return p, rollout.Waiting()
	case err != nil:
		return p, rollout.Unreadable("the cluster's configuration", err)
	}
	return p, nil
}

// follow starts the watch, since a stored revision may need a setting that no manifest needs.
func follow[T any](setting *openshift.Setting[T]) (T, error) {
	setting.Follow()
	return setting.Get()
}

// Unusable returns why an informer's values may not be acted on, or nil. The informer retries by itself.
func Unusable(what string, state watch.State) *rollout.Obstacle {
	switch {
	case state.Usable():
		return nil
	case state.Phase == watch.Pending:
		return rollout.Waiting()
	}
	return rollout.Unreadable(what, state.Err)
}
