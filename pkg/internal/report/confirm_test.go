package report

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/observe"
)

func TestContradicts(t *testing.T) {
	for name, tc := range map[string]struct {
		change func(*liveNamespace)
		want   string
	}{
		"running":               {func(*liveNamespace) {}, ""},
		"unreadable":            {func(n *liveNamespace) { *n = liveNamespace{} }, ""},
		"only CSVs readable":    {func(n *liveNamespace) { n.deployments = nil }, ""},
		"no CSV":                {func(n *liveNamespace) { n.csvs.Items = nil }, "the CSV does not exist"},
		"a terminating CSV":     {func(n *liveNamespace) { n.csvs.Items[0].DeletionTimestamp = new(metav1.Now()) }, "the CSV is being deleted"},
		"a failed CSV":          {func(n *liveNamespace) { n.csvs.Items[0].Status.Phase = "Failed" }, `the CSV's phase is now "Failed"`},
		"no Deployment":         {func(n *liveNamespace) { n.deployments.Items = nil }, "Deployment web does not exist"},
		"no pod":                {func(n *liveNamespace) { n.deployments.Items[0].Status.AvailableReplicas = 0 }, "Deployment web is not available"},
		"scaled to zero":        {func(n *liveNamespace) { n.deployments.Items[0].Spec.Replicas = new(int32(0)) }, "Deployment web is scaled to zero"},
		"an unobserved rollout": {func(n *liveNamespace) { n.deployments.Items[0].Generation++ }, "Deployment web is rolling out"},
	} {
		t.Run(name, func(t *testing.T) {
			n := &liveNamespace{
				csvs: &kube.CSVList{Items: []kube.CSV{{
					ObjectMeta: metav1.ObjectMeta{Name: v1.CSV.Name}, Status: kube.CSVStatus{Phase: "Succeeded"},
					Spec: json.RawMessage(`{"install": {"spec": {"deployments": [{"name": "web"}]}}}`),
				}}},
				deployments: &appsv1.DeploymentList{Items: []appsv1.Deployment{{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Status: appsv1.DeploymentStatus{
					Replicas: 1, UpdatedReplicas: 1, AvailableReplicas: 1, Conditions: []appsv1.DeploymentCondition{{Type: appsv1.DeploymentAvailable, Status: "True"}},
				}}}},
			}
			tc.change(n)
			assert.Equal(t, tc.want, n.contradicts(reportOf(running("a", status(v1))).Entries[0]))
		})
	}
}

func TestAChangedSpecContradicts(t *testing.T) {
	const changed = "the CSV's spec has changed since"
	csvOf := func(spec string) kube.CSV {
		return kube.CSV{ObjectMeta: metav1.ObjectMeta{Name: v1.CSV.Name}, Status: kube.CSVStatus{Phase: "Succeeded"}, Spec: json.RawMessage(spec)}
	}
	entry := reportOf(running("a", status(v1))).Entries[0]
	entry.SpecDigest = observe.CSVOf(new(csvOf(`{"displayName": "Widget", "version": "1.0.0"}`)), nil, true).SpecDigest()
	for spec, want := range map[string]string{
		`{"version":"1.0.0","keywords":[],"displayName":"Widget"}`: "",
		`{"displayName": "Gadget", "version": "1.0.0"}`:            changed,
		`{"displayName": "Widget", "version": "latest"}`:           changed,
	} {
		n := &liveNamespace{csvs: &kube.CSVList{Items: []kube.CSV{csvOf(spec)}}}
		assert.Equal(t, want, n.contradicts(entry), spec)
	}
}
