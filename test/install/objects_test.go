// Package install tests what is in manifests/: it applies the files to a real
// API server, and runs psm as the Deployment in them says.
package install

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

func TestMain(m *testing.M) {
	defer harness.RemoveBinary()
	m.Run()
}

type object = *unstructured.Unstructured

func manifestsDir(parts ...string) string {
	return filepath.Join(append([]string{fixture.Root(), "manifests"}, parts...)...)
}

func read(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func parse(t *testing.T, text string) []object {
	var objects []object
	for decoder := yaml.NewYAMLOrJSONDecoder(strings.NewReader(text), 4096); ; {
		o := &unstructured.Unstructured{}
		err := decoder.Decode(&o.Object)
		if errors.Is(err, io.EOF) {
			return objects
		}
		require.NoError(t, err)
		if o.Object != nil {
			objects = append(objects, o)
		}
	}
}

// ofKind returns the objects of some kinds, as their Go type.
func ofKind[T any](t *testing.T, objects []object, kinds ...string) []*T {
	var typed []*T
	for _, o := range objects {
		for _, kind := range kinds {
			if o.GetKind() == kind {
				typed = append(typed, new(T))
				require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, typed[len(typed)-1]))
			}
		}
	}
	return typed
}

func kustomize(t *testing.T, components ...string) []object {
	return render(t, harness.Kustomization(t, components...))
}

func render(t *testing.T, kustomization string) []object {
	assets, err := harness.Assets()
	require.NoError(t, err)
	text, err := harness.Output(exec.Command(filepath.Join(assets, "kubectl"), "kustomize", kustomization))
	require.NoError(t, err)
	return parse(t, text)
}

// monitoring stands in for the Prometheus Operator's CRDs, and takes any content.
func monitoring(c *harness.Cluster) error {
	var definitions []*apiextensionsv1.CustomResourceDefinition
	for _, kind := range []string{"ServiceMonitor", "PrometheusRule"} {
		plural := strings.ToLower(kind) + "s"
		definitions = append(definitions, &apiextensionsv1.CustomResourceDefinition{
			ObjectMeta: metav1.ObjectMeta{Name: plural + ".monitoring.coreos.com"},
			Spec: apiextensionsv1.CustomResourceDefinitionSpec{
				Group: "monitoring.coreos.com", Scope: apiextensionsv1.NamespaceScoped,
				Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: kind, Plural: plural},
				Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
					Name: "v1", Served: true, Storage: true, Schema: &apiextensionsv1.CustomResourceValidation{
						OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)},
					},
				}},
			},
		})
	}
	return c.InstallCRDs(definitions...)
}
