package harness

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/util/wait"
)

func (c *Cluster) etcdDir() string   { return filepath.Join(c.dir, "etcd") }
func (c *Cluster) backupDir() string { return filepath.Join(c.dir, "backup") }

// BackUpEtcd copies etcd's data, in place of any earlier backup. The control plane is down meanwhile.
func (c *Cluster) BackUpEtcd() error { return c.copyWhileDown(c.etcdDir(), c.backupDir()) }

// RestoreEtcd goes back to the backup. It does not bump the revision, so resource versions go back too.
func (c *Cluster) RestoreEtcd() error { return c.copyWhileDown(c.backupDir(), c.etcdDir()) }

// copyWhileDown restarts a real OLM too, as every procedure for a restore says to.
func (c *Cluster) copyWhileDown(from, to string) error {
	c.olm.stop()
	etcd := c.env.ControlPlane.Etcd
	for _, step := range []func() error{
		c.StopAPIServer, etcd.Stop,
		func() error { return errors.Join(os.RemoveAll(to), os.CopyFS(to, os.DirFS(from))) },
		etcd.Start, c.StartAPIServer, c.awaitCSVsServed,
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return c.olm.spawn(c)
}

func (c *Cluster) awaitCSVsServed() error {
	return wait.PollUntilContextTimeout(context.Background(), poll, Patience, true, func(ctx context.Context) (bool, error) {
		return c.List(ctx, &v1alpha1.ClusterServiceVersionList{}) == nil, nil
	})
}
