package reconciler

import (
	"k8s.io/utils/clock"

	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/enforce"
	"github.com/psm-project/psm/pkg/internal/gate"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/snapshot"
	"github.com/psm-project/psm/pkg/internal/store"
)

// New connects the stages. The caller adds Components, and to execute plans also Events, Listener, Queue and the Enforcer's Events and Deletions.
func New(c *kube.Client, cluster *observe.Cluster, stored *store.Store, writes *kube.Activity, options snapshot.Options, now clock.PassiveClock) (*Reconciler, error) {
	cached, err := c.Cached(cluster.CSVs.Reader())
	if err != nil {
		return nil, err
	}
	csvs := &apply.CSVs{Client: cached, Cache: cluster.CSVs, Writes: writes}
	objects := &apply.Objects{Client: c, Cache: cluster.Objects, Writes: writes}
	gates := &gate.Checker{Client: c, Cluster: cluster, Store: stored, CSVs: csvs, Objects: objects, Clock: now}
	return &Reconciler{
		Snapshots: &snapshot.Reader{Options: options, Client: c, Cluster: cluster, Store: stored},
		Gates:     gates,
		Enforcer:  &enforce.Enforcer{Client: c, Cluster: cluster, Contents: stored.Contents, CSVs: csvs, Objects: objects, Gates: gates, Clock: now},
		Store:     stored,
		Clock:     now,
	}, nil
}
