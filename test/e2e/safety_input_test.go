package e2e

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

// hugeExponent passes the CRD's pattern, and takes Kubernetes' parser of quantities for ever.
const hugeExponent = `{"limits": {"memory": "1e-1000000000"}}`

func TestHugeExponentInALiveCSVIsRepaired(t *testing.T) {
	w := newWorld(t)
	enforceBoth(w)
	w.Edit(widget, "someone", harness.Patch(`[{"op": "add", "path": "%s/resources", "value": %s}]`, fixture.ContainerPointer, hugeExponent))
	harness.Until(t, func() bool {
		csv := w.Ref(widget) // the typed form would hang this test too
		return w.Exists(csv) && !strings.Contains(fmt.Sprint(csv.Object["spec"]), "1e-")
	}, "the edit is not reverted")
}

func TestBadInputGetsAShortAnswer(t *testing.T) {
	manifest := fixture.YAML(fixture.New())
	for name, test := range map[string]struct {
		file, content string
		code          int
		cause         string
	}{
		"a huge exponent":   {"a.yaml", strings.Replace(manifest, "resources: {}", "resources: "+hugeExponent, 1), 1, "memory"},
		"a stray data file": {"a.json", "[" + strings.Repeat("1,", 40_000) + "1]", 1, "a.json"},
		"too many values":   {"a.yaml", strings.Repeat(strings.Repeat("- ", 49)+"a\n", 80_000), 1, "limit"},
		"a comment in JSON": {"a.json", "{\n  // the widget\n  \"kind\": \"ClusterServiceVersion\"\n}", 1, "comment"},
		"a name too long":   {"a.yaml", fixture.YAML(fixture.New(fixture.WithName("widget." + strings.Repeat("v", 57)))), 0, "63"},
		"a short version":   {"a.yaml", fixture.YAML(fixture.New(func(csv *fixture.CSV) { csv.Spec.MinKubeVersion = "1.21" })), 0, "minKubeVersion"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			result := w.Run("render", "--manifests", w.WriteFile(test.file, test.content))
			assert.Equal(t, test.code, result.Code)
			require.Less(t, len(result.Stderr), 5000)
			assert.Contains(t, result.Stderr, test.cause)
		})
	}
}

func newPipe(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "pipe")
	require.NoError(t, syscall.Mkfifo(path, 0o600))
	return path
}

// openPipe returns once psm has opened the other end.
func openPipe(t *testing.T, path string) (pipe *os.File) {
	harness.Until(t, func() bool {
		pipe, _ = os.OpenFile(path, os.O_WRONLY|syscall.O_NONBLOCK, 0) // fails while there is no reader
		return pipe != nil
	}, "psm does not open the pipe")
	t.Cleanup(func() { _ = pipe.Close() }) // the test may have closed it
	return pipe
}

func TestPipeStopsNeitherProbesNorReloading(t *testing.T) {
	w := newWorld(t)
	path := newPipe(t)
	w.WriteManifest()
	psm := w.Enforce("--manifests", path)
	pipe := openPipe(t, path)
	harness.Until(t, func() bool {
		status, _ := psm.Get("/healthz")
		return status == http.StatusOK
	}, "the probe is not answered while the manifests load")

	_, err := pipe.WriteString(fixture.YAML(fixture.New(fixture.WithName(gadget))))
	require.NoError(t, err)
	require.NoError(t, pipe.Close())
	w.AwaitInSync(widget, gadget)
	w.WriteManifest(fixture.WithImage("next"))
	w.AwaitImage(widget, "next")
	w.Probe(gadget)
}

func TestFirstSignalEndsACommand(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		t.Run("waiting for input/"+signal.String(), func(t *testing.T) {
			t.Parallel()
			path := newPipe(t)
			render := harness.Spawn(t, nil, harness.Binary(t), "render", "--namespace", "default", "--manifests", path)
			openPipe(t, path)
			render.Signal(signal)
			assert.NotZero(t, render.ExitCode())
		})
	}
	t.Run("waiting for the server", func(t *testing.T) {
		w := newWorld(t)
		silence(w)
		status := harness.Spawn(t, nil, harness.Binary(t), "status", "--wait", "1h", "-n", w.Namespace, "--kubeconfig", w.Proxy.Kubeconfig)
		harness.Until(t, func() bool { return len(w.Proxy.Requests(anyRequest)) > 0 }, "psm sends no request")
		status.Signal(syscall.SIGINT)
		assert.NotZero(t, status.ExitCode())
	})
}

// silence has the world's proxy take requests and never answer.
func silence(w *harness.World) {
	w.Proxy.Inject(func(ctx context.Context, _ harness.Request) int {
		<-ctx.Done()
		return http.StatusGatewayTimeout
	})
}

func TestGivesUpOnceOnASilentServer(t *testing.T) {
	w := newWorld(t)
	const manifests = 30
	for i := range manifests {
		w.WriteManifest(fixture.WithName(fmt.Sprintf("widget%d.v1", i)))
	}
	silence(w)
	waited := w.RunAs(w.Proxy.Kubeconfig, "status", "--wait", "1s")
	assert.Equal(t, 1, waited.Code)
	assert.Contains(t, waited.Stderr, "API server")

	assert.Equal(t, 2, w.RunAs(w.Proxy.Kubeconfig, "diff", "--manifests", w.Folder).Code)
	assert.Less(t, len(w.Proxy.Requests(of("clusterserviceversions"))), manifests)
}

func TestOutputThatCannotBeWrittenIsAnError(t *testing.T) {
	w := ownWorld(t, harness.OLM, harness.OpenShift) // gc reads the state of every namespace
	readOnly, err := os.Open(w.WriteFile("widget.yaml", fixture.YAML(fixture.New())))
	require.NoError(t, err)
	defer readOnly.Close()
	for _, args := range [][]string{{"version"}, {"gc"}, {"status", "-o", "json"}, {"resolve", "--manifests", w.Folder}, {"render", "--manifests", w.Folder}} {
		var stderr bytes.Buffer
		cmd := exec.CommandContext(t.Context(), harness.Binary(t), append(args, "--namespace", w.Namespace)...)
		cmd.Env, cmd.Stdout, cmd.Stderr = harness.Environ("KUBECONFIG="+w.Cluster.Kubeconfig), readOnly, &stderr
		require.Error(t, cmd.Run(), args[0])
		assert.Contains(t, stderr.String(), "write", args[0])
	}
}

func TestKubeconfigWithAnOIDCProvider(t *testing.T) {
	w := newWorld(t)
	enforceBoth(w)
	w.Grant("person", rbacv1.PolicyRule{
		APIGroups: []string{"", "coordination.k8s.io"}, Resources: []string{"configmaps", "leases"}, Verbs: []string{"get", "list"},
	})
	config, err := clientcmd.LoadFromFile(w.Cluster.Kubeconfig)
	require.NoError(t, err)
	// An account's token is a JWT that has not expired, so the provider never turns to the issuer.
	config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo] = &clientcmdapi.AuthInfo{AuthProvider: &clientcmdapi.AuthProviderConfig{
		Name: "oidc", Config: map[string]string{"idp-issuer-url": w.Cluster.Config.Host, "client-id": "psm", "id-token": w.Token("person")},
	}}
	path := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, clientcmd.WriteToFile(*config, path))
	result := w.RunAs(path, "status")
	assert.Contains(t, result.Stdout, widget, result.Stderr)
}

func TestSimultaneousPausesAllSucceed(t *testing.T) {
	w := newWorld(t)
	enforceBoth(w)
	var people sync.WaitGroup
	for range 6 {
		people.Go(func() {
			result := w.Run("pause", widget, "--timeout", harness.Patience.String())
			assert.Zero(t, result.Code, result.Stderr)
		})
	}
	people.Wait()
	w.Await(widget, "Paused=True/PauseRequested")
}

func TestStopsWatchingANamespaceThatItHasLeft(t *testing.T) {
	w := newWorld(t)
	team := harness.NewWorld(t, shared)
	w.WriteManifest(fixture.WithName("team.v1"), fixture.WithNamespace(team.Namespace))
	enforceBoth(w, pruning...)
	w.AwaitInSync("team.v1")
	watching := func(r harness.Request) bool { return r.Watches() && r.Of(team.Namespace) && !r.Done }
	require.NotEmpty(t, w.Proxy.Requests(watching))
	left := createRole(team, "left", team.OwnerLabels("team.v1"))

	w.RemoveManifest("team.v1")
	w.AwaitGone(team.Ref("team.v1"), left)
	harness.Eventually(t, func(c *assert.CollectT) { assert.Empty(c, w.Proxy.Requests(watching)) })
}
