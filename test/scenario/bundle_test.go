package scenario

import (
	"fmt"
	"path/filepath"
	"testing"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

func TestABundleRunsForAllNamespaces(t *testing.T) {
	r := newRelease(t, asBundle)
	r.startOnV1()
	r.awaitRight("default", may("list", "pods"), true)
	assert.True(t, r.Allows(r.app, "", may("list", "nodes")))
	assert.False(t, r.Allows(r.app, r.Namespace, may("delete", "pods")))
	assert.False(t, r.Allows(r.app, r.Namespace, may("list", "secrets")))
}

func TestABundleHasItsRightsInItsTargetAndNoMore(t *testing.T) {
	r := newRelease(t, asBundle)
	target, other := r.newTarget(), r.newTarget()
	source := r.bundle(v1).Push(t, fixture.NewRegistry(t), "latest")
	r.WriteFile("bundle.yaml", fmt.Sprintf("apiVersion: psm/v1\nkind: Bundle\nmetadata: {name: %s, namespace: %s}\nspec: {source: %q, targetNamespaces: [%s]}\n",
		r.app, r.Namespace, source, target))
	r.Enforce()
	r.awaitRolledOut(v1)
	r.awaitRight(target, may("list", "pods"), true)
	assert.False(t, r.Allows(r.app, other, may("list", "pods")))
	assert.False(t, r.Allows(r.app, "", may("list", "pods")))
}

func TestABundleUsesTheOperatorGroupThatIsThere(t *testing.T) {
	r := newRelease(t, asBundle)
	target := r.newTarget()
	r.CreateOperatorGroup(target)
	r.startOnV1()
	r.awaitRight(target, may("list", "pods"), true)
	assert.False(t, r.Allows(r.app, "default", may("list", "pods")))
	var groups operatorsv1.OperatorGroupList
	require.NoError(t, r.Cluster.List(t.Context(), &groups, client.InNamespace(r.Namespace)))
	assert.Len(t, groups.Items, 1)
}

func TestABundleRunsAgainAfterItsAccountIsDeleted(t *testing.T) {
	r := newRelease(t, asBundle)
	_, gaps := r.startOnV1()
	account := &corev1.ServiceAccount{ObjectMeta: r.Meta(r.app)}
	r.Delete(account)
	harness.Until(t, func() bool { return r.Exists(account) }, "the account does not come back")
	r.awaitRolledOut(v1)
	assert.Empty(t, gaps.Gaps())
}

func TestApplyAndDelete(t *testing.T) {
	r := newRelease(t, asBundle)
	r.publish(v1)
	r.MustRun("apply", "--bundle", r.bundlePath())
	assert.Equal(t, map[string]string{v1: "Succeeded"}, r.versions())
	assert.Equal(t, []string{r.image(v1)}, r.Serving(r.app))
	r.awaitRight("default", may("list", "pods"), true)

	r.MustRun("delete", r.app, "--dry-run")
	assert.True(t, r.Exists(r.settings()))
	deployment := r.deployment()

	r.MustRun("delete", r.app)
	r.AwaitGone(r.Ref(r.name(v1)), deployment, r.settings(), &corev1.ServiceAccount{ObjectMeta: r.Meta(r.app)},
		&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: r.app + "-reader"}})
	r.awaitRight(r.Namespace, may("list", "pods"), false)
	r.awaitRight("", may("list", "nodes"), false)
	assert.True(t, r.Exists(r.bundle(v1).CRD))
}

func TestApplyAndDeleteLeaveWhatARunningControllerEnforces(t *testing.T) {
	r := newRelease(t, asBundle)
	_, gaps := r.startOnV1()
	assert.NotZero(t, r.Run("apply", "--bundle", r.bundle(v2).Write(t, filepath.Join(t.TempDir(), "next"))).Code)
	assert.NotZero(t, r.Run("delete", r.app).Code)
	assert.Equal(t, map[string]string{v1: "Succeeded"}, r.versions())
	assert.Empty(t, gaps.Gaps())
}
