package reconciler

import (
	"slices"

	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/openshift"
	"github.com/psm-project/psm/pkg/internal/preflight"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// Cluster has the readers and the writers that a Reconciler works through.
type Cluster struct {
	Client *kube.Client

	CSVs          *observe.CSVs
	Objects       *observe.Objects
	Workloads     *observe.Workloads
	Warnings      *observe.Warnings
	APIs          *observe.APIs
	Subscriptions *observe.Subscriptions
	Prerequisites *observe.Prerequisites
	OpenShift     *openshift.Settings

	CSVWriter    *apply.CSVs
	ObjectWriter *apply.Objects
	Preflight    *preflight.Checker
}

// ClusterOptions connects a Cluster to its controller.
type ClusterOptions struct {
	Owner desired.Owner
	// Enforced tells the CSVs that are held whole.
	Enforced func(csv desired.Key) bool
	Queue    observe.Queue
	// QueueAll is for a change that may concern any component.
	QueueAll    func()
	CSVListener watch.Handlers[observe.CSV]
	Writes      *kube.Activity
}

// NewCluster sends no request, and watches nothing until Use is called.
func NewCluster(cache *watch.Cache, c *kube.Client, o ClusterOptions) (*Cluster, error) {
	cluster := &Cluster{
		Client:        c,
		CSVs:          observe.NewCSVs(cache, o.Owner, o.Enforced, o.Queue, o.CSVListener),
		Objects:       observe.NewObjects(cache, o.Queue),
		Workloads:     observe.NewWorkloads(cache, o.Queue),
		Warnings:      observe.NewWarnings(cache, c, o.Queue),
		APIs:          observe.NewAPIs(cache, c, o.Queue),
		Subscriptions: observe.NewSubscriptions(cache, o.Queue),
		Prerequisites: observe.NewPrerequisites(cache, o.QueueAll),
		OpenShift:     openshift.NewSettings(cache, c, o.QueueAll),
	}
	cached, err := c.Cached(cluster.CSVs.Reader())
	if err != nil {
		return nil, err
	}
	cluster.CSVWriter = &apply.CSVs{Client: cached, Cache: cluster.CSVs, Writes: o.Writes}
	cluster.ObjectWriter = &apply.Objects{Client: c, Cache: cluster.Objects, Writes: o.Writes}
	cluster.Preflight = &preflight.Checker{Client: c, CSVs: cluster.CSVWriter, Objects: cluster.ObjectWriter, Workloads: cluster.Workloads}
	return cluster, nil
}

// Use starts the watches that the manifests and the namespaces need, all at once, and stops the others.
func (c *Cluster) Use(set *desired.Set, fixedTopology bool, namespaces []string) {
	c.CSVs.Use(namespaces...)
	revisions := set.All()
	for _, revision := range revisions {
		c.Prerequisites.Follow(revision.Prerequisites)
	}
	if !fixedTopology && slices.ContainsFunc(revisions, func(r *desired.Revision) bool { return r.FollowsTopology }) {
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

// forget ends every interest of a component.
func (c *Cluster) forget(component desired.Key) {
	c.CSVs.Forget(component)
	c.Objects.Track(component, nil)
	c.Workloads.Forget(component)
	c.Warnings.Track(component, nil)
	c.APIs.Track(component, nil, nil)
	c.Subscriptions.Forget(component)
}
