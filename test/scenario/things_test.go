package scenario

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

// thingName names the custom resource that a user has made.
const thingName = "precious"

// spec is a Thing's.
type spec = map[string]string

// fields has the sorted names of spec's fields, for each version that a CRD serves.
type fields = map[string][]string

// crdState is what decides the fate of a Thing's values.
type crdState struct {
	Served     fields
	Stored     string
	Conversion apiextensionsv1.ConversionStrategyType
}

const none, webhook = apiextensionsv1.NoneConverter, apiextensionsv1.WebhookConverter

// converting is the state of the CRD that fixture.WithConversion ships.
var converting = crdState{fields{"v1": {"size"}, "v2": {"capacity"}}, "v2", webhook}

func stateOf(crd *apiextensionsv1.CustomResourceDefinition) crdState {
	state := crdState{Served: fields{}, Conversion: crd.Spec.Conversion.Strategy}
	for _, version := range crd.Spec.Versions {
		if version.Served {
			state.Served[version.Name] = slices.Sorted(maps.Keys(version.Schema.OpenAPIV3Schema.Properties["spec"].Properties))
		}
		if version.Storage {
			state.Stored = version.Name
		}
	}
	return state
}

// bundleWith is bundle for options that change more than the CSV.
func (w *world) bundleWith(version string, options ...fixture.BundleOption) *fixture.Bundle {
	return fixture.NewBundle(w.app, append([]fixture.BundleOption{fixture.WithVersion(version)}, options...)...)
}

func (r *release) publishWith(version string, options ...fixture.BundleOption) {
	r.bundleWith(version, options...).Write(r.t, r.bundlePath())
}

func (w *world) crdName() string { return w.bundle(v1).CRD.Name }

func (w *world) crd() *apiextensionsv1.CustomResourceDefinition {
	w.Helper()
	crd := &apiextensionsv1.CustomResourceDefinition{}
	require.NoError(w, w.Cluster.Get(w.Context(), client.ObjectKey{Name: w.crdName()}, crd))
	return crd
}

func (w *world) awaitCRD(want crdState) {
	w.Helper()
	harness.Eventually(w, func(c *assert.CollectT) { assert.Equal(c, want, stateOf(w.crd())) })
}

// watchCRD returns a function that lists the CRD as it is now, and as it has been after each later write.
func (w *world) watchCRD() func() []*apiextensionsv1.CustomResourceDefinition {
	w.Helper()
	seen := []*apiextensionsv1.CustomResourceDefinition{w.crd()}
	changes, err := w.Cluster.Watch(w.Context(), &apiextensionsv1.CustomResourceDefinitionList{}, client.MatchingFields{"metadata.name": w.crdName()},
		&client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: seen[0].ResourceVersion}})
	require.NoError(w, err)
	w.Cleanup(changes.Stop)
	return func() []*apiextensionsv1.CustomResourceDefinition {
		w.Helper()
		for latest := w.crd().ResourceVersion; seen[len(seen)-1].ResourceVersion != latest; {
			select {
			case change := <-changes.ResultChan():
				crd, isCRD := change.Object.(*apiextensionsv1.CustomResourceDefinition)
				require.True(w, isCRD, "the watch of the CRD has ended: %v", change.Object)
				seen = append(seen, crd)
			case <-time.After(harness.Patience):
				require.FailNow(w, "the watch of the CRD does not catch up")
			}
		}
		return seen
	}
}

func (w *world) things(version string) dynamic.ResourceInterface {
	resource := schema.GroupVersionResource{Group: w.bundle(v1).CRD.Spec.Group, Version: version, Resource: "things"}
	return dynamic.NewForConfigOrDie(w.Cluster.Config).Resource(resource).Namespace(w.Namespace)
}

// applyThing makes these values the Thing's whole spec. The API server refuses a field that its schema lacks.
func (w *world) applyThing(version string, values spec) error {
	manifest, err := json.Marshal(struct {
		metav1.TypeMeta
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     spec              `json:"spec"`
	}{metav1.TypeMeta{APIVersion: w.bundle(v1).CRD.Spec.Group + "/" + version, Kind: "Thing"}, w.Meta(thingName), values})
	if err == nil {
		_, err = w.things(version).Patch(w.Context(), thingName, types.ApplyPatchType, manifest, metav1.PatchOptions{FieldManager: "user", Force: new(true)})
	}
	return err
}

// writeThing is applyThing until it succeeds, since the API server takes a moment to serve a changed CRD.
func (w *world) writeThing(version string, values spec) {
	w.Helper()
	harness.Eventually(w, func(c *assert.CollectT) { assert.NoError(c, w.applyThing(version, values)) })
}

// assertThingKeeps labels the Thing, which stores it again without whatever the CRD lacks, and checks the spec that is left.
func (w *world) assertThingKeeps(version string, want spec) {
	w.Helper()
	var got struct{ Spec spec }
	harness.Eventually(w, func(c *assert.CollectT) {
		label := []byte(`{"metadata": {"labels": {"touched": "` + rand.String(8) + `"}}}`)
		thing, err := w.things(version).Patch(w.Context(), thingName, types.MergePatchType, label, metav1.PatchOptions{})
		require.NoError(c, err)
		manifest, err := thing.MarshalJSON()
		require.NoError(c, err)
		require.NoError(c, json.Unmarshal(manifest, &got))
	})
	assert.Equal(w, want, got.Spec)
}

// awaitNoConversion waits until a read of the Thing fails for want of a webhook that answers.
func (w *world) awaitNoConversion(version string) {
	w.Helper()
	harness.Eventually(w, func(c *assert.CollectT) {
		_, err := w.things(version).Get(w.Context(), thingName, metav1.GetOptions{})
		assert.ErrorContains(c, err, "conversion webhook")
	})
}

// olmsService is where OLM has the API server call the webhook.
func (w *world) olmsService() *apiextensionsv1.ServiceReference {
	return &apiextensionsv1.ServiceReference{
		Namespace: w.Namespace, Name: w.app + "-service", Path: new(fixture.ConversionPath), Port: new(int32(fixture.ConversionPort)),
	}
}
