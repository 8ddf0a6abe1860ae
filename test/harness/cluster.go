// Package harness runs psm as its users do, against a real etcd and
// kube-apiserver on loopback. No OLM runs there unless a test calls RunOLM;
// other tests write what OLM would.
package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	configv1 "github.com/openshift/api/config/v1"
	"github.com/operator-framework/api/crds"
	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	operatorsv2 "github.com/operator-framework/api/pkg/operators/v2"
	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/psm-project/psm/test/fixture"
)

// envtest logs through this, and complains if it is never set.
func init() { log.SetLogger(logr.Discard()) }

// Cluster is a running control plane, with an administrator's client.
type Cluster struct {
	client.WithWatch
	Config *rest.Config
	// Assets is the folder of the control plane's programs.
	Assets string
	// Kubeconfig is the path of the administrator's.
	Kubeconfig string

	env *envtest.Environment
	dir string
	olm olmProcess
}

// Feature furnishes a new cluster.
type Feature func(*Cluster) error

// Start starts a control plane. The caller must Stop it.
func Start(features ...Feature) (_ *Cluster, err error) {
	c := &Cluster{}
	if c.Assets, err = Assets(); err != nil {
		return nil, err
	}
	if c.dir, err = os.MkdirTemp("", "psm-cluster-"); err != nil {
		return nil, err
	}
	c.env = &envtest.Environment{BinaryAssetsDirectory: c.Assets, UseExistingCluster: new(false), ControlPlaneStartTimeout: Patience}
	defer func() {
		if err != nil {
			c.Stop()
		}
	}()
	c.env.ControlPlane.Etcd = &envtest.Etcd{DataDir: c.etcdDir()}
	server := c.env.ControlPlane.GetAPIServer()
	server.CertDir = c.dir // which a restart must find again
	server.Configure().Set("advertise-address", "127.0.0.1").Set("endpoint-reconciler-type", "none").
		Set("service-cluster-ip-range", "127.100.0.0/16").Set("shutdown-watch-termination-grace-period", "1s")
	if c.Config, err = c.env.Start(); err != nil {
		return nil, fmt.Errorf("start the control plane in %s: %w", c.Assets, err)
	}
	c.Config.QPS, c.Config.WarningHandler = -1, rest.NoWarnings{}
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(
		clientscheme.AddToScheme, apiextensionsv1.AddToScheme, v1alpha1.AddToScheme, operatorsv1.AddToScheme, operatorsv2.AddToScheme, configv1.Install)
	c.Kubeconfig = filepath.Join(c.dir, "kubeconfig")
	if err := errors.Join(builder.AddToScheme(scheme), os.WriteFile(c.Kubeconfig, c.env.KubeConfig, 0o600)); err != nil {
		return nil, err
	}
	if c.WithWatch, err = client.NewWithWatch(c.Config, client.Options{Scheme: scheme}); err != nil {
		return nil, err
	}
	for _, feature := range features {
		if err := feature(c); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// Stop ends the control plane and removes its files.
func (c *Cluster) Stop() {
	c.olm.stop()
	if err := errors.Join(c.env.Stop(), os.RemoveAll(c.dir)); err != nil {
		fmt.Fprintln(os.Stderr, "stop the control plane:", err)
	}
}

// StopAPIServer leaves etcd running.
func (c *Cluster) StopAPIServer() error { return c.env.ControlPlane.APIServer.Stop() }

// StartAPIServer starts it again at the same address.
func (c *Cluster) StartAPIServer() error { return c.env.ControlPlane.APIServer.Start() }

// Main runs a package's tests with one cluster that has OLM's and OpenShift's APIs.
func Main(m *testing.M, shared **Cluster) {
	var err error
	if *shared, err = Start(OLM, OpenShift); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := m.Run()
	(*shared).Stop()
	RemoveBinary()
	os.Exit(code)
}

// Own starts a cluster for one test, which may then change what others would see.
func Own(t T, features ...Feature) *Cluster {
	c, err := Start(features...)
	require.NoError(t, err)
	t.Cleanup(c.Stop)
	return c
}

// OLM installs OLM's real CRDs.
func OLM(c *Cluster) error {
	return c.InstallCRDs(crds.ClusterServiceVersion(), crds.CatalogSource(), crds.Subscription(), crds.OperatorGroup(), crds.OperatorCondition())
}

// InstallCRDs returns once they are served.
func (c *Cluster) InstallCRDs(definitions ...*apiextensionsv1.CustomResourceDefinition) error {
	options := envtest.CRDInstallOptions{MaxTime: Patience}
	for _, definition := range definitions {
		options.CRDs = append(options.CRDs, definition.DeepCopy())
	}
	_, err := envtest.InstallCRDs(c.Config, options)
	return err
}

// OpenShift installs OpenShift's real configuration CRDs and a highly available Infrastructure.
func OpenShift(c *Cluster) error {
	if err := c.installOpenShiftCRDs("*_infrastructures-Default.crd.yaml", "*_apiservers-Default.crd.yaml", "*_clusteroperators.crd.yaml"); err != nil {
		return err
	}
	if err := c.Create(context.Background(), Infrastructure()); err != nil {
		return err
	}
	return c.SetTopology(configv1.HighlyAvailableTopologyMode)
}

// OpenShiftImages installs OpenShift's real CRDs for mirrors, image policies, registries and the proxy.
func OpenShiftImages(c *Cluster) error {
	return c.installOpenShiftCRDs("*mirrorsets.crd.yaml", "*_clusterimagepolicies.crd.yaml", "*_images.crd.yaml", "*_proxies.crd.yaml")
}

func (c *Cluster) installOpenShiftCRDs(patterns ...string) error {
	list := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/openshift/api")
	list.Dir = fixture.Root()
	module, err := Output(list)
	if err != nil {
		return err
	}
	options := envtest.CRDInstallOptions{MaxTime: Patience, ErrorIfPathMissing: true}
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(filepath.Join(strings.TrimSpace(module), "config/v1/zz_generated.crd-manifests", pattern))
		options.Paths = append(options.Paths, matches...)
	}
	_, err = envtest.InstallCRDs(c.Config, options)
	return err
}

// Infrastructure returns the cluster's, with only its name set.
func Infrastructure() *configv1.Infrastructure {
	return &configv1.Infrastructure{ObjectMeta: metav1.ObjectMeta{Name: "cluster"}}
}

// SetTopology changes what the Infrastructure says.
func (c *Cluster) SetTopology(mode configv1.TopologyMode) error {
	patch := fmt.Appendf(nil, `{"status": {"controlPlaneTopology": %q}}`, mode)
	return c.Status().Patch(context.Background(), Infrastructure(), client.RawPatch(types.MergePatchType, patch))
}
