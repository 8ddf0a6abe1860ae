package apply_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/test/fixture"
)

// want has the next release set one field of the object.
func (o *object) want(value any, fields ...string) {
	manifest, err := o.Manifest()
	require.NoError(o, err)
	require.NoError(o, unstructured.SetNestedField(manifest.Object, value, fields...))
	o.Object, err = desired.NewObject(manifest, o.Phase)
	require.NoError(o, err)
}

func (o *object) field(fields ...string) any {
	require.True(o, o.Exists(o.stored))
	value, _, _ := unstructured.NestedFieldNoCopy(o.stored.Object, fields...)
	return value
}

func TestLateWriteUnderTheOwnManagerIsRepaired(t *testing.T) {
	for name, test := range map[string]struct {
		kind        string
		field       []string
		late, right any
	}{
		"a ConfigMap's value": {"ConfigMap", []string{"data", "version"}, "old", "new"},
		"a CRD's spec":        {"CustomResourceDefinition", []string{"spec", "names", "categories"}, []any{"old"}, []any{"new"}},
		"a CRD's annotation":  {"CustomResourceDefinition", []string{"metadata", "annotations", "note"}, "old", "new"},
	} {
		t.Run(name, func(t *testing.T) {
			o := newWorld(t).object(test.kind)
			o.want(test.late, test.field...)
			late := o.ObjectTarget
			o.want(test.right, test.field...)
			o.apply()
			if o.Phase == desired.PhaseCRDs {
				o.awaitEstablished()
			}
			assert.Empty(t, o.requests(func() { assert.Nil(t, o.difference()) }), "psm's own write and a CRD's status need no comparison")

			require.NoError(t, o.objects.Apply(t.Context(), late, &apply.ObjectDifference{}, &apply.ObjectMemory{}))
			d := o.difference()
			require.NotNil(t, d)
			assert.True(t, d.Known)
			assert.Len(t, d.Report.Paths(), 1)
		})
	}
}

func TestImmutableField(t *testing.T) {
	type options = []func(*object)
	allowDowntime := func(o *object) { o.AllowDowntime = true }
	shared := func(o *object) { o.Label = apply.Shared }
	immutable := func(o *object) { o.want(true, "immutable") }
	for name, test := range map[string]struct {
		kind    string
		options options
		field   []string
		value   any
		hold    string
	}{
		"a binding's role":        {kind: "RoleBinding", field: []string{"roleRef", "name"}, value: "other"},
		"a shared binding's role": {kind: "RoleBinding", options: options{shared}, field: []string{"roleRef", "name"}, value: "other", hold: "--adopt"},
		"a priority":              {kind: "PriorityClass", field: []string{"value"}, value: int64(2)},
		"a cluster IP":            {kind: "Service", field: []string{"spec", "clusterIP"}, value: "None", hold: "--allow-downtime"},
		"a cluster IP, allowed":   {kind: "Service", options: options{allowDowntime}, field: []string{"spec", "clusterIP"}, value: "None"},
		"a ConfigMap": {
			kind: "ConfigMap", options: options{allowDowntime, immutable}, field: []string{"data", "version"}, value: "2", hold: "users' data",
		},
		"a Secret's type": {kind: "Secret", options: options{allowDowntime}, field: []string{"type"}, value: "example.com/other", hold: "users' data"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			o := w.object(test.kind, withSecret,
				fixture.WithManifest("priority", fmt.Sprintf("{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: %s}, value: 1}", w.Namespace)))
			for _, option := range test.options {
				option(o)
			}
			o.apply()
			uid := o.field("metadata", "uid")
			o.want(test.value, test.field...)
			d := o.difference()
			require.NotNil(t, d)
			assert.NotEmpty(t, d.Report.ContentChanges())
			assert.Equal(t, uid, o.field("metadata", "uid"), "comparing deletes nothing")
			err := o.objects.Apply(t.Context(), o.ObjectTarget, d, &o.memory)
			if test.hold != "" {
				assert.Contains(t, d.Hold, test.hold)
				require.ErrorContains(t, err, test.hold)
				assert.Equal(t, uid, o.field("metadata", "uid"))
				return
			}
			require.NoError(t, err)
			assert.Equal(t, test.value, o.field(test.field...))
			o.memory = apply.ObjectMemory{}
			assert.Nil(t, o.difference())
		})
	}
}

func TestInvalidManifestRecreatesNothing(t *testing.T) {
	o := newWorld(t).object("RoleBinding")
	o.apply()
	o.want("Nonsense", "roleRef", "kind")
	_, err := o.objects.Compare(t.Context(), o.ObjectTarget, &o.memory)
	require.Error(t, err)
	assert.True(t, o.Exists(o.stored))
}

func TestRenumberedPort(t *testing.T) {
	port := func(name string, number int64) any { return map[string]any{"name": name, "port": number} }
	for name, test := range map[string]struct {
		existing []corev1.ServicePort
		releases [][]any
		want     []int32
	}{
		"by a release":      {nil, [][]any{{port("https", 8443)}, {port("https", 9443)}}, []int32{9443}},
		"after an adoption": {[]corev1.ServicePort{{Name: "https", Port: 8443}}, [][]any{{port("https", 8443)}, {port("https", 9443)}}, []int32{9443}},
		"without a name":    {[]corev1.ServicePort{{Port: 8443}}, [][]any{{port("", 9443)}}, []int32{9443}},
		"beside another's":  {[]corev1.ServicePort{{Name: "https", Port: 8443}, {Name: "debug", Port: 1}}, [][]any{{port("https", 9443)}}, []int32{1, 9443}},
		"and then dropped":  {[]corev1.ServicePort{{Name: "https", Port: 8443}}, [][]any{{port("https", 9443)}, {port("web", 80)}}, []int32{80}},
	} {
		t.Run(name, func(t *testing.T) {
			o := newWorld(t).object("Service")
			service := &corev1.Service{ObjectMeta: o.Meta(o.Name), Spec: corev1.ServiceSpec{Ports: test.existing}}
			if test.existing != nil {
				o.Create(service)
			}
			for _, ports := range test.releases {
				o.want(ports, "spec", "ports")
				o.apply()
			}
			require.True(t, o.Exists(o.stored))
			var numbers []int32
			for _, p := range kube.Fields[corev1.Service](o.stored).Spec.Ports {
				numbers = append(numbers, p.Port)
			}
			assert.ElementsMatch(t, test.want, numbers)
		})
	}
}

func TestPortRenumberedByHandIsRepaired(t *testing.T) {
	o := newWorld(t).object("Service")
	o.apply()
	o.edit(`{"spec": {"ports": [{"name": "https", "port": 9000}]}}`)
	require.ErrorIs(t, o.objects.Apply(t.Context(), o.ObjectTarget, o.difference(), &o.memory), apply.ErrStale)
	assert.Contains(t, o.apply().Report.Paths(), "spec.ports[https].port")
	require.True(t, o.Exists(o.stored))
	ports := kube.Fields[corev1.Service](o.stored).Spec.Ports
	require.Len(t, ports, 1)
	assert.EqualValues(t, 8443, ports[0].Port)
}

func TestTiesToACSV(t *testing.T) {
	owner := func(name string) string {
		return fmt.Sprintf(`{"ownerReferences": [{"apiVersion": "operators.coreos.com/v1alpha1", "kind": "ClusterServiceVersion", "name": %q, "uid": %[1]q}]}`, name)
	}
	const alongside = `{"annotations": {"operatorframework.io/installed-alongside-1": "NAMESPACE/%s"}}`
	for name, test := range map[string]struct {
		kind, metadata string
		removed        bool
	}{
		"an account's owner":            {"ServiceAccount", owner("v1"), true},
		"another operator's account":    {"ServiceAccount", owner("other"), true},
		"a ConfigMap's owner":           {"ConfigMap", owner("v1"), true},
		"a successor's ConfigMap":       {"ConfigMap", owner("v2"), true},
		"another operator's ConfigMap":  {"ConfigMap", owner("other"), false},
		"a ClusterRole's labels":        {"ClusterRole", `{"labels": {"olm.owner": "v1", "olm.owner.namespace": "NAMESPACE"}}`, true},
		"a CRD's annotation":            {"CustomResourceDefinition", fmt.Sprintf(alongside, "v1"), true},
		"another operator's annotation": {"CustomResourceDefinition", fmt.Sprintf(alongside, "other"), false},
	} {
		t.Run(name, func(t *testing.T) {
			o := newWorld(t).object(test.kind)
			o.apply()
			if o.Phase == desired.PhaseCRDs {
				o.awaitEstablished()
			}
			o.edit(`{"metadata": ` + strings.ReplaceAll(test.metadata, "NAMESPACE", o.world.Namespace) + `}`)
			if !strings.Contains(test.metadata, "other") && !strings.Contains(test.metadata, "v2") {
				o.Lineage = apply.Lineage{Namespace: o.world.Namespace, Names: []string{"v1"}, Staying: &metav1.OwnerReference{Name: "v1", UID: "v1"}}
			}
			require.Nil(t, o.difference(), "nothing changes before an upgrade")

			o.Lineage = apply.Lineage{Namespace: o.world.Namespace, Names: []string{"v2", "v1"}}
			if !test.removed {
				assert.Nil(t, o.difference())
				return
			}
			assert.False(t, o.apply().Known, "it is no repair")
			assert.Nil(t, o.difference())
			assert.Empty(t, o.stored.GetOwnerReferences())
			assert.Empty(t, o.stored.GetAnnotations())
			assert.NotContains(t, o.stored.GetLabels(), "olm.owner")
		})
	}
}

func TestFieldThatTheClustersCRDLacksIsDropped(t *testing.T) {
	type properties = map[string]apiextensionsv1.JSONSchemaProps
	endpoint := &apiextensionsv1.JSONSchemaProps{Type: "object", Properties: properties{"port": {Type: "string"}}}
	w := newWorld(t)
	require.NoError(t, w.Cluster.InstallCRDs(&apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: "servicemonitors.monitoring.coreos.com"},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: "monitoring.coreos.com", Scope: apiextensionsv1.NamespaceScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Plural: "servicemonitors", Kind: "ServiceMonitor"},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{Name: "v1", Served: true, Storage: true, Schema: &apiextensionsv1.CustomResourceValidation{
				OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", Properties: properties{"spec": {Type: "object", Properties: properties{
					"endpoints": {Type: "array", Items: &apiextensionsv1.JSONSchemaPropsOrArray{Schema: endpoint}},
				}}}},
			}}},
		},
	}))
	o := w.object("ServiceMonitor", fixture.WithManifest("monitor",
		"{apiVersion: monitoring.coreos.com/v1, kind: ServiceMonitor, metadata: {name: m}, spec: {newer: 1, endpoints: [{port: a, newest: {b: c}}]}}"))
	require.NoError(t, o.objects.Try(t.Context(), o.ObjectTarget))
	o.apply()
	assert.Contains(t, o.memory.Dropped, "spec.endpoints[0].newest")
	assert.Equal(t, map[string]any{"endpoints": []any{map[string]any{"port": "a"}}}, o.field("spec"))
	o.memory = apply.ObjectMemory{}
	assert.Nil(t, o.difference())
	assert.Contains(t, o.memory.Warning, "spec.newer")
}
