package install

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

func TestTheDocumentedRemovalLeavesNothing(t *testing.T) {
	components := allComponents(t)
	w := install(t, components...)
	operators := harness.NewWorldIn(t, w.Cluster, "operators")
	require.Zero(t, operators.Kubectl("create", "rolebinding", "psm", "--clusterrole", "psm-enforcer", "--serviceaccount", "olm:psm").Code)
	w.Create(&corev1.ConfigMap{ObjectMeta: w.Meta("psm-manifests")})
	w.WriteManifest(fixture.WithNamespace(operators.Namespace))
	psm := w.RunPod("psm")
	w.AwaitInSync(harness.PackageServer, fixture.Name)
	psm.Stop()
	// What a bundle adds.
	w.Create(
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, Name: "psm-revision", Labels: map[string]string{"psm.state": "revision"}}},
		&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "gadget", Labels: map[string]string{"psm.managed": "shared", "psm.component": "gadget"}}},
	)

	page := read(t, filepath.Join(fixture.Root(), "docs", "install-kubernetes.md"))
	steps := regexp.MustCompile("(?s)## Removing.*?```sh\n(.*?)```").FindStringSubmatch(page)
	require.NotNil(t, steps)
	shell := exec.Command("bash", "-e", "-c", strings.ReplaceAll(steps[1], "manifests/kubernetes", harness.Kustomization(t, components...)))
	shell.Env = append(os.Environ(), "KUBECONFIG="+w.Cluster.Kubeconfig, "KUBECACHEDIR="+t.TempDir(), "PATH="+w.Cluster.Assets+":"+os.Getenv("PATH"))
	_, err := harness.Output(shell)
	require.NoError(t, err)

	kinds := strings.Fields(w.Kubectl("api-resources", "--verbs", "list,delete", "-o", "name").Stdout)
	left := w.Kubectl("get", strings.Join(kinds, ","), "--all-namespaces", "-o",
		`jsonpath={range .items[?(@.kind!="Event")]}{.kind}/{.metadata.name} {.metadata.labels} {.metadata.annotations}{"\n"}{end}`)
	require.Zero(t, left.Code, left.Stderr)
	assert.Empty(t, regexp.MustCompile(`.*(\bpsm\b|packageserver-controller-lock).*`).FindAllString(left.Stdout, -1))
	for _, kept := range []string{"ClusterServiceVersion/" + harness.PackageServer, "ClusterServiceVersion/" + fixture.Name, "ClusterRole/gadget"} {
		assert.Contains(t, left.Stdout, kept)
	}
}
