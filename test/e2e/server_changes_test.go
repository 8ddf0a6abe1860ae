package e2e

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

// requireRest has psm create the manifests, look at them again and restart, and requires that it writes nothing more.
func requireRest(w *harness.World, names ...string) (log string) {
	w.WriteManifest(fixture.WithName(gadget))
	psm := w.Enforce()
	w.AwaitInSync(append(names, gadget)...)
	for _, name := range names {
		w.Edit(name, "olm", harness.Patch(`{"metadata": {"annotations": {"olm.operatorGroup": "g"}}}`))
	}
	w.Probe(gadget)
	psm.Stop()
	w.Drift(gadget)
	w.Enforce()
	w.AwaitImage(gadget, fixture.Image)
	w.AwaitIdle()
	w.Probe(gadget)
	assert.Equal(w, len(names)+1+writesTo(w, gadget), w.Proxy.CSVWrites(), "one create each")
	assert.Empty(w, w.MustRun("diff", "--manifests", w.Folder))
	return psm.Log()
}

func TestDefaultsAreNotDrift(t *testing.T) {
	w := newWorld(t)
	w.WriteManifest() // its port has no protocol
	requireRest(w, widget)
}

func TestPrunedFieldsAreNotDrift(t *testing.T) {
	w := ownWorld(t, withoutMaturity)
	w.WriteManifest(func(csv *fixture.CSV) { csv.Spec.Maturity = "stable" })
	assert.Equal(t, 1, strings.Count(requireRest(w, widget), "maturity"), "psm says once what the server changed")
	w.Await(widget, "InSync=True/AsExpected", "maturity")
}

func TestWebhookChangesAreNotDrift(t *testing.T) {
	w := newWorld(t)
	mutateCSVs(w, `[{"op": "add", "path": "`+fixture.ContainerPointer+`/workingDir", "value": "/injected"}]`)
	w.WriteManifest()
	requireRest(w, widget)
	w.Await(widget, "InSync=True/AsExpected", "workingDir")
	w.Probe(widget)
}

// mutateCSVs has a real admission webhook patch the CSVs of the world's namespace.
func mutateCSVs(w *harness.World, patch string) {
	certificate := harness.NewCertificate(w)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		var review admissionv1.AdmissionReview
		assert.NoError(w, json.NewDecoder(in.Body).Decode(&review))
		review.Response = &admissionv1.AdmissionResponse{
			UID: review.Request.UID, Allowed: true, Patch: []byte(patch), PatchType: new(admissionv1.PatchTypeJSONPatch),
		}
		assert.NoError(w, json.NewEncoder(out).Encode(review))
	}))
	server.TLS = certificate.ServerConfig()
	server.StartTLS()
	w.Cleanup(server.Close)
	webhook := &registrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: w.Namespace},
		Webhooks: []registrationv1.MutatingWebhook{{
			Name: "inject.example.com", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(registrationv1.SideEffectClassNone),
			ClientConfig:      registrationv1.WebhookClientConfig{URL: &server.URL, CABundle: certificate.PEM},
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"kubernetes.io/metadata.name": w.Namespace}},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Create, registrationv1.Update},
				Rule: registrationv1.Rule{
					APIGroups: []string{"operators.coreos.com"}, APIVersions: []string{"*"}, Resources: []string{"clusterserviceversions"},
				},
			}},
		}},
	}
	w.Create(webhook)
	w.Cleanup(func() { w.Delete(webhook) })
	harness.Until(w, func() bool {
		csv := fixture.New(fixture.WithNamespace(w.Namespace))
		return w.Cluster.Create(w.Context(), csv, client.DryRunAll) == nil && fixture.Container(csv).WorkingDir != ""
	}, "the webhook is not called")
}
