package scenario

import (
	"os"
	"slices"
	"strings"
	"testing"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/assert"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/psm-project/psm/test/fixture"
)

// The account lacks one right at a time. psm must hold the bundle exactly if OLM, given the same CSV, fails for want of a right.
func TestTheGateForAServiceAccountAgreesWithOLM(t *testing.T) {
	if os.Getenv("PSM_OLM") == "" {
		t.Skip("the stand-in for OLM ignores an OperatorGroup's serviceAccountName: use `make test-olm`")
	}
	ofBundle := []string{"create clusterserviceversions", "create configmaps", "create serviceaccounts"}
	ofOLM := []string{
		"get deployments", "create deployments", "patch services", "create services", "create secrets", "get secrets", "create roles",
		"create rolebindings", "patch rolebindings", "create clusterrolebindings", "patch clusterrolebindings", "bind clusterroles", "bind roles",
		"list validatingwebhookconfigurations", "create validatingwebhookconfigurations",
	}
	for _, lacking := range append(ofOLM, "nothing") {
		t.Run(lacking, func(t *testing.T) {
			r := newRelease(t, asBundle)
			r.Create(&corev1.ServiceAccount{ObjectMeta: r.Meta("installer")}, &corev1.ServiceAccount{ObjectMeta: r.Meta(r.app)}, &operatorsv1.OperatorGroup{
				ObjectMeta: r.Meta("scoped"), Spec: operatorsv1.OperatorGroupSpec{TargetNamespaces: []string{r.Namespace}, ServiceAccountName: "installer"},
			})
			for _, right := range slices.Concat(ofBundle, ofOLM) {
				if verb, resource, _ := strings.Cut(right, " "); right != lacking {
					r.Grant("installer", rbacv1.PolicyRule{Verbs: []string{verb}, APIGroups: []string{"*"}, Resources: []string{resource}})
				}
			}
			bundle := r.bundle(v1, bare, func(csv *fixture.CSV) {
				csv.Spec.WebhookDefinitions = []v1alpha1.WebhookDescription{{
					GenerateName: "check.example.com", Type: v1alpha1.ValidatingAdmissionWebhook, DeploymentName: r.app, ContainerPort: 443,
					SideEffects: new(admissionregistrationv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
				}}
			})
			fixture.WithoutManifest("reader")(bundle)
			plan := r.Run("diff", "--bundle", bundle.Write(t, r.bundlePath()))
			assert.Equal(t, 1, plan.Code, plan.Stderr)
			assert.Equal(t, lacking != "nothing", strings.Contains(plan.Stdout, "as ServiceAccount installer, which may not"), plan.Stdout)

			bundle.CSV.Namespace = r.Namespace
			r.Create(bundle.CSV)
			if lacking == "nothing" {
				r.awaitRunning(v1)
				return
			}
			r.AwaitCSV(r.name(v1), func(c *assert.CollectT, csv *fixture.CSV) {
				assert.True(c, slices.ContainsFunc(csv.Status.Conditions, func(passed v1alpha1.ClusterServiceVersionCondition) bool {
					return strings.Contains(passed.Message, "forbidden")
				}), "%v", csv.Status.Conditions)
			})
		})
	}
}
