package scenario

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

// tieToV1 marks objects as an InstallPlan does, and returns those that Kubernetes would collect with the CSV.
func (r *release) tieToV1() []client.Object {
	csv := &fixture.CSV{ObjectMeta: r.Meta(r.name(v1))}
	require.True(r, r.Exists(csv))
	owned := []client.Object{&corev1.ServiceAccount{ObjectMeta: r.Meta(r.app)}, r.settings(), &corev1.Service{ObjectMeta: r.Meta(r.app + "-metrics")}}
	for _, object := range owned {
		require.True(r, r.Exists(object))
		object.SetOwnerReferences([]metav1.OwnerReference{harness.OwnerReference(csv)})
		require.NoError(r, r.Cluster.Update(r.Context(), object))
	}
	crd := r.bundle(v1).CRD
	require.True(r, r.Exists(crd))
	metav1.SetMetaDataAnnotation(&crd.ObjectMeta, "operatorframework.io/installed-alongside-1", r.Namespace+"/"+csv.Name)
	require.NoError(r, r.Cluster.Update(r.Context(), crd))
	return owned
}

func TestAnUpgradeKeepsWhatAnInstallPlanTiedToTheOldCSV(t *testing.T) {
	r := newRelease(t, asBundle)
	_, gaps := r.startOnV1()
	owned := r.tieToV1()
	r.publish(v2)
	r.awaitRolledOut(v2)
	for _, object := range owned {
		uid := object.GetUID()
		object.SetOwnerReferences(nil)
		require.True(t, r.Exists(object))
		assert.Equal(t, uid, object.GetUID())
		assert.Empty(t, object.GetOwnerReferences())
	}
	assert.Empty(t, gaps.Gaps())
}

func TestAServiceIsRecreatedOnlyIfDowntimeIsAllowed(t *testing.T) {
	r := newRelease(t, asBundle)
	r.publish(v1)
	r.MustRun("apply", "--bundle", r.bundlePath())
	next := r.bundle(v2)
	fixture.WithManifest("metrics", "{apiVersion: v1, kind: Service, metadata: {name: "+r.app+"-metrics}, spec: {clusterIP: None, ports: [{port: 8443}]}}")(next)
	next.Write(t, r.bundlePath())

	held := r.Run("diff", "--instance", "apply", "--bundle", r.bundlePath())
	assert.Contains(t, held.Stdout+held.Stderr, "--allow-downtime")
	allowed := r.Run("diff", "--instance", "apply", "--bundle", r.bundlePath(), "--allow-downtime")
	assert.Contains(t, allowed.Stdout, "clusterIP: None")

	r.MustRun("apply", "--bundle", r.bundlePath(), "--allow-downtime")
	service := &corev1.Service{ObjectMeta: r.Meta(r.app + "-metrics")}
	require.True(t, r.Exists(service))
	assert.Equal(t, corev1.ClusterIPNone, service.Spec.ClusterIP)
}
