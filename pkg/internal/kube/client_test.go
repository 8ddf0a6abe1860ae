package kube_test

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/kube/kubetest"
	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

func TestMain(m *testing.M) { kubetest.Main(m, harness.OLM) }

func TestOneBadCSVDoesNotFailTheList(t *testing.T) {
	w := kubetest.New(t)
	w.CreateCSV(fixture.WithName("bad.v1"))
	w.CreateCSV(fixture.WithName("good.v1"))
	w.Patch(w.Ref("bad.v1"), `{"spec": {"version": "latest"}}`)
	w.PatchStatus(w.Ref("good.v1"), `{"phase": "Pending", "requirementStatus": [
		{"group": "", "version": "v1", "kind": "ServiceAccount", "name": "a", "status": "NotPresent", "message": ""}]}`)
	require.Error(t, w.Cluster.List(t.Context(), &v1alpha1.ClusterServiceVersionList{}, client.InNamespace(w.Namespace)))

	list := &kube.CSVList{}
	require.NoError(t, w.Client.List(t.Context(), list, client.InNamespace(w.Namespace)))
	require.Len(t, list.Items, 2)
	assert.Contains(t, string(list.Items[0].Spec), `"latest"`)
	assert.Len(t, list.Items[1].Status.RequirementStatus, 1)
	assert.Equal(t, list, list.DeepCopyObject())
}

func TestFindTellsAbsenceFromAFault(t *testing.T) {
	w := kubetest.New(t)
	w.Create(&corev1.ConfigMap{ObjectMeta: w.Meta("there")})
	for name, want := range map[string]bool{"there": true, "absent": false} {
		found, err := w.Client.Find(t.Context(), w.Key(name), &corev1.ConfigMap{})
		require.NoError(t, err)
		assert.Equal(t, want, found, name)
	}
	notServed := kube.Unstructured(schema.GroupVersionKind{Group: "monitoring.coreos.com", Version: "v1", Kind: "PodMonitor"}, w.Key("absent"))
	_, err := w.Client.Find(t.Context(), w.Key("absent"), notServed)
	assert.True(t, apierrors.IsNotFound(err), "%v", err)

	w.Proxy.Refuse(http.StatusNotFound, kubetest.Any)
	_, err = w.Client.Find(t.Context(), w.Key("there"), &corev1.ConfigMap{})
	assert.Error(t, err)
}

func TestEveryBuiltInKindOfABundleIsMapped(t *testing.T) {
	w := kubetest.New(t)
	for _, kind := range desired.Kinds {
		if kind.Optional {
			continue
		}
		want, err := w.Cluster.RESTMapper().RESTMapping(kind.GroupKind, "v1")
		require.NoError(t, err)
		got, err := w.Client.RESTMapper().RESTMapping(kind.GroupKind, "v1")
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestServes(t *testing.T) {
	w := kubetest.New(t)
	for kind, want := range map[schema.GroupVersionKind]bool{
		kube.CSVKind: true, kube.ConfigMapKind: true,
		{Group: "apps", Version: "v1", Kind: "Scale"}:           false,
		{Group: "example.com", Version: "v1", Kind: "Thing"}:    false,
		{Group: "apps/..", Version: "apps", Kind: "Deployment"}: false,
		{Group: "apps", Kind: "Deployment"}:                     false,
	} {
		served, err := w.Client.Serves(t.Context(), kind)
		require.NoError(t, err)
		assert.Equal(t, want, served, kind)
	}
	version, err := w.Client.ServerVersion()
	require.NoError(t, err)
	assert.Regexp(t, `^v1\.\d+`, version)
}

func TestDeleteUnchanged(t *testing.T) {
	w := kubetest.New(t)
	seen := &corev1.ConfigMap{ObjectMeta: w.Meta("a")}
	w.Create(seen)
	edited := seen.DeepCopy()
	w.Patch(edited, `{"data": {"a": "b"}}`)
	assert.True(t, kube.IsStale(w.Client.DeleteUnchanged(t.Context(), kube.ConfigMapKind, seen)))
	require.NoError(t, w.Client.DeleteUnchanged(t.Context(), kube.ConfigMapKind, edited))
	assert.False(t, w.Exists(seen))
}

func TestEachGoesThroughAllPages(t *testing.T) {
	w := kubetest.New(t)
	for _, name := range []string{"a", "b", "c"} {
		w.Create(&corev1.ConfigMap{ObjectMeta: w.Meta(name)})
	}
	var names []string
	version, err := kube.Each(t.Context(), func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		list := &corev1.ConfigMapList{}
		return list, w.Client.List(ctx, list, client.InNamespace(w.Namespace), client.Limit(min(options.Limit, 2)), client.Continue(options.Continue))
	}, func(cm *corev1.ConfigMap) error {
		names = append(names, cm.Name)
		return nil
	})
	require.NoError(t, err)
	assert.NotEmpty(t, version)
	assert.Equal(t, []string{"a", "b", "c"}, names)
	assert.Len(t, w.Proxy.Requests(kubetest.Any), 2)
}

func TestTimeoutEndsARequestButNoWatch(t *testing.T) {
	w := kubetest.New(t)
	w.Config.Timeout = time.Second
	c, err := kube.New(w.Config)
	require.NoError(t, err)
	events, err := c.Watch(t.Context(), &corev1.ConfigMapList{}, &client.ListOptions{Namespace: w.Namespace, Raw: &metav1.ListOptions{ResourceVersion: "0"}})
	require.NoError(t, err)
	defer events.Stop()

	w.Proxy.Inject(func(ctx context.Context, _ harness.Request) int {
		<-ctx.Done()
		return 0
	})
	err = c.Get(t.Context(), w.Key("a"), &corev1.ConfigMap{})
	require.ErrorContains(t, err, "has not answered within 1s")
	assert.True(t, kube.IsUnreachable(err))

	w.Create(&corev1.ConfigMap{ObjectMeta: w.Meta("a")})
	assert.IsType(t, &corev1.ConfigMap{}, (<-events.ResultChan()).Object)
}

func TestActivityDefers(t *testing.T) {
	for name, test := range map[string]struct {
		running, ended int
		waited         time.Duration
		want           bool
	}{
		"nothing runs":                  {},
		"a trickle":                     {running: 1, want: true},
		"a trickle, for too long":       {running: 1, waited: 2 * time.Second},
		"a backlog":                     {running: 3, waited: 2 * time.Second, want: true},
		"a backlog, between two writes": {running: 3, ended: 3, waited: 2 * time.Second, want: true},
		"a backlog, past patience":      {running: 3, waited: time.Minute},
	} {
		synctest.Test(t, func(t *testing.T) {
			var activity kube.Activity
			var ends []func()
			for range test.running {
				ends = append(ends, activity.Begin())
			}
			for _, end := range ends[:test.ended] {
				end()
			}
			assert.Equal(t, test.want, activity.Defers(time.Now().Add(-test.waited), time.Minute), name)
		})
	}
}
