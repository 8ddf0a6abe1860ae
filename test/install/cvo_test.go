package install

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	imagev1 "github.com/openshift/api/image/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/test/harness"
)

const (
	olmNamespace = "openshift-operator-lifecycle-manager"
	manager      = "package-server-manager"
	capability   = "OperatorLifecycleManager"
	selfManaged  = "self-managed-high-availability"
	ibmCloud     = "ibm-cloud-managed"
	// fileAnnotation is how payload says where an object came from.
	fileAnnotation = "test/file"
)

// payload builds a release as OpenShift does, and returns what the CVO would apply of it, in order.
func payload(t *testing.T, version, profile string, capabilities ...string) []object {
	replacements := []string{"0.0.1-snapshot", version}
	for _, tag := range ofKind[imagev1.ImageStream](t, parse(t, read(t, manifestsDir("cvo", "image-references"))), "ImageStream")[0].Spec.Tags {
		replacements = append(replacements, tag.From.Name, releaseImage(tag.Name, version))
	}
	files, err := filepath.Glob(manifestsDir("cvo", "*.yaml"))
	require.NoError(t, err)
	var objects []object
	for _, path := range files {
		text := strings.NewReplacer(replacements...).Replace(read(t, path))
		require.NotContains(t, text, "placeholder", path)
		for _, o := range parse(t, text) {
			annotations := o.GetAnnotations()
			needs := annotations["capability.openshift.io/name"]
			if annotations["include.release.openshift.io/"+profile] == "true" && (needs == "" || slices.Contains(capabilities, needs)) {
				annotations[fileAnnotation] = filepath.Base(path)
				o.SetAnnotations(annotations)
				objects = append(objects, o)
			}
		}
	}
	return objects
}

func releaseImage(tag, version string) string { return "release.example/" + tag + ":" + version }

func TestPayloadFiles(t *testing.T) {
	entries, err := os.ReadDir(manifestsDir("cvo"))
	require.NoError(t, err)
	for _, entry := range entries {
		assert.Regexp(t, `^(image-references|0000_\d\d_olm_.+\.yaml)$`, entry.Name())
	}
	filesOf := func(profile string) (files []string) {
		for _, o := range payload(t, "1", profile, capability) {
			files = append(files, strings.TrimPrefix(o.GetAnnotations()[fileAnnotation], "0000_50_olm_06-psm-operator."))
		}
		return files
	}
	// HyperShift knows these by name, and would apply any other to its clusters.
	assert.Equal(t, []string{"deployment.ibm-cloud-managed.yaml", "networkpolicy.yaml", "service.yaml", "servicemonitor.yaml"}, filesOf(ibmCloud))
	assert.Equal(t, []string{"networkpolicy.yaml"}, filesOf("hypershift"))
	assert.Subset(t, filesOf(selfManaged), []string{"deployment.yaml", "networkpolicy.yaml", "service.yaml", "servicemonitor.yaml"})
	assert.Empty(t, append(payload(t, "1", selfManaged), payload(t, "1", ibmCloud)...), "everything needs OLM's capability")
}

func TestRightsSortBeforeTheDeployment(t *testing.T) {
	objects := payload(t, "1", selfManaged, capability)
	before := objects[:slices.IndexFunc(objects, func(o object) bool { return o.GetKind() == "Deployment" })]
	assert.Equal(t, manager, ofKind[corev1.ServiceAccount](t, before, "ServiceAccount")[0].Name)
	kinds := []string{"Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"}
	assert.Len(t, ofKind[rbacv1.Role](t, before, kinds...), len(ofKind[rbacv1.Role](t, objects, kinds...)))
}

func TestTheDeploymentsDifferOnlyWhereTheyMust(t *testing.T) {
	own := ofKind[appsv1.Deployment](t, payload(t, "1", selfManaged, capability), "Deployment")[0].Spec
	require.Equal(t, manager, own.Template.Spec.ServiceAccountName)
	own.Template.Spec.ServiceAccountName = harness.OLMAccount
	delete(own.Template.Spec.NodeSelector, "node-role.kubernetes.io/master")
	assert.Equal(t, own, ofKind[appsv1.Deployment](t, payload(t, "1", ibmCloud, capability), "Deployment")[0].Spec)
}

func TestReleases(t *testing.T) {
	for _, profile := range []string{selfManaged, ibmCloud} {
		t.Run(profile, func(t *testing.T) {
			t.Parallel()
			w := harness.NewWorldIn(t, harness.Own(t, harness.OLM, harness.OpenShift, monitoring), olmNamespace)
			w.Restrict()
			w.CreateOLMAccount()
			w.Grant("prometheus", rbacv1.PolicyRule{NonResourceURLs: []string{"/metrics"}, Verbs: []string{"get"}})
			certificate := harness.NewCertificate(t)
			certificate.Write(t, w.Folder)
			token := w.Token("prometheus")
			roll := func(version string) *harness.Process {
				for _, o := range payload(t, version, profile, capability) {
					require.NoError(t, w.Cluster.Apply(t.Context(), client.ApplyConfigurationFromUnstructured(o), client.FieldOwner("cluster-version-operator")))
				}
				psm := w.RunPod(manager)
				psm.Scrape = func(address string) string {
					_, metrics := harness.Fetch(certificate.Client(), "https://"+address+"/metrics", token)
					return metrics
				}
				assert.Contains(t, w.Env, "RELEASE_VERSION="+version)
				w.AwaitImage(harness.PackageServer, releaseImage("operator-lifecycle-manager", version))
				return psm
			}

			psm := roll("4.23.0")
			first := w.CSV(harness.PackageServer)
			exercise(w)
			assert.Contains(t, psm.Metrics(), "psm_leader 1")
			psm.Stop()

			roll("4.23.1")
			assert.Equal(t, first.UID, w.CSV(harness.PackageServer).UID)
			if profile == selfManaged {
				checkPeople(w)
			}
		})
	}
}
