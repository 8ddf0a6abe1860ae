package crd_test

import (
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	"github.com/psm-project/psm/pkg/internal/crd"
	"github.com/psm-project/psm/test/fixture"
)

type props = apiextensionsv1.JSONSchemaProps

var fieldNames = []string{"a", "b", "c"}

func drawSchema(t *rapid.T, depth int) props {
	kinds := []string{"string", "any", "object", "object", "open", "map", "list"}
	if depth == 0 {
		kinds = kinds[:2]
	}
	switch kind := rapid.SampledFrom(kinds).Draw(t, "kind"); kind {
	case "string":
		return props{Type: "string"}
	case "any":
		return props{XPreserveUnknownFields: new(true)}
	case "map":
		return props{Type: "object", AdditionalProperties: &apiextensionsv1.JSONSchemaPropsOrBool{Allows: true, Schema: new(drawSchema(t, depth-1))}}
	case "list":
		return props{Type: "array", Items: &apiextensionsv1.JSONSchemaPropsOrArray{Schema: new(drawSchema(t, depth-1))}}
	default:
		s := props{Type: "object", Properties: map[string]props{}}
		for _, name := range rapid.SliceOfDistinct(rapid.SampledFrom(fieldNames), rapid.ID).Draw(t, "fields") {
			s.Properties[name] = drawSchema(t, depth-1)
		}
		if kind == "open" {
			s.XPreserveUnknownFields = new(true)
		}
		return s
	}
}

// drawValue returns a JSON value that fits a schema, with a value in every place that the schema keeps.
func drawValue(t *rapid.T, s props) any {
	switch s.Type {
	case "string":
		return "value"
	case "":
		return drawValue(t, drawSchema(t, rapid.IntRange(0, 1).Draw(t, "depth")))
	case "array":
		return []any{drawValue(t, *s.Items.Schema)}
	}
	value := map[string]any{}
	for _, name := range rapid.SliceOfDistinct(rapid.SampledFrom(fieldNames), rapid.ID).Draw(t, "set") {
		switch property, declared := s.Properties[name]; {
		case declared:
			value[name] = drawValue(t, property)
		case s.AdditionalProperties != nil:
			value[name] = drawValue(t, *s.AdditionalProperties.Schema)
		case s.XPreserveUnknownFields != nil:
			value[name] = drawValue(t, props{})
		}
	}
	return value
}

// drawRelease has one or two versions with the same schema, and no webhook.
func drawRelease(t *rapid.T) *crd.CRD {
	release := newCRD(rapid.SampledFrom([][]string{{"v1"}, {"v1"}, {"v1", "v2"}, {"v2", "v1"}}).Draw(t, "versions"))
	spec := drawSchema(t, 3)
	for _, version := range release.Spec.Versions {
		version.Schema.OpenAPIV3Schema.Properties["spec"] = spec
	}
	return release
}

// cluster prunes as an API server without a webhook does: by the version that an object is stored in, and by the one that it is read at.
type cluster struct {
	t       *rapid.T
	live    *crd.CRD
	objects []storedObject
}

type storedObject struct {
	version         string
	stored, written map[string]any
}

func (c *cluster) prune(object map[string]any, versions ...string) map[string]any {
	object = runtime.DeepCopyJSON(object)
	for _, name := range versions {
		at := slices.IndexFunc(c.live.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Name == name })
		require.GreaterOrEqual(c.t, at, 0, "stored version %s is gone", name)
		var internal apiextensions.JSONSchemaProps
		external := c.live.Spec.Versions[at].Schema.OpenAPIV3Schema
		require.NoError(c.t, apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(external, &internal, nil))
		structural, err := structuralschema.NewStructural(&internal)
		require.NoError(c.t, err)
		require.Empty(c.t, structuralschema.ValidateStructural(nil, structural))
		pruning.Prune(object, structural, true)
	}
	return object
}

func (c *cluster) storage() apiextensionsv1.CustomResourceDefinitionVersion {
	return c.live.Spec.Versions[slices.IndexFunc(c.live.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Storage })]
}

func (c *cluster) list(version string, visit func(*unstructured.Unstructured)) error {
	for _, object := range c.objects {
		visit(&unstructured.Unstructured{Object: c.prune(object.stored, object.version, version)})
	}
	return nil
}

// enforce writes what Decide allows, and returns false if the revision is held.
func (c *cluster) enforce(change crd.Change) bool {
	change.Live = c.live
	d, err := crd.Decide(change, c.list)
	require.NoError(c.t, err)
	if d.Hold != "" {
		return false
	}
	stored := c.live.Status.StoredVersions
	c.live = d.CRD
	c.live.Status.StoredVersions = sets.List(sets.New(stored...).Insert(c.storage().Name))
	return true
}

func TestNoSequenceOfReleasesLosesAValue(t *testing.T) {
	fixture.Property(t, func(t *rapid.T) {
		history := []*crd.CRD{drawRelease(t)}
		inForce, c := crd.Change{Wanted: history[0]}, &cluster{t: t, live: history[0].DeepCopy()}
		switchTo := func(next crd.Change) {
			offer := next
			offer.Offered, offer.Installed = true, inForce.Wanted
			if c.enforce(offer) {
				inForce, history = next, append(history, next.Wanted)
			} else {
				assert.False(t, next.Back, "going back was held")
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"upgrade": func(t *rapid.T) { switchTo(crd.Change{Wanted: drawRelease(t), Rollout: rollingOut}) },
			"go back": func(t *rapid.T) {
				switchTo(crd.Change{Wanted: rapid.SampledFrom(history).Draw(t, "to"), Newer: inForce.Wanted, Rollout: rolledBack})
			},
			"prove good": func(*rapid.T) { inForce.Good = true },
			"repair": func(t *rapid.T) {
				for writes, before := 0, (*crd.CRD)(nil); !reflect.DeepEqual(before, c.live); writes++ {
					require.Less(t, writes, 4, "the repairs do not settle")
					before = c.live.DeepCopy()
					c.enforce(inForce)
				}
			},
			"create an object": func(t *rapid.T) {
				storage := c.storage()
				object := map[string]any{"spec": drawValue(t, storage.Schema.OpenAPIV3Schema.Properties["spec"])}
				c.objects = append(c.objects, storedObject{storage.Name, object, object})
			},
			"label every object": func(*rapid.T) {
				for i, object := range c.objects {
					c.objects[i].stored, c.objects[i].version = c.prune(object.stored, object.version, c.storage().Name), c.storage().Name
				}
			},
			"": func(t *rapid.T) {
				for _, object := range c.objects {
					require.Equal(t, object.written, c.prune(object.stored, object.version, c.storage().Name))
				}
			},
		})
	})
}
