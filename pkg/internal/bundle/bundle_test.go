package bundle

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"github.com/psm-project/psm/pkg/internal/decode"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/test/fixture"
)

type with = []fixture.BundleOption

const header = "apiVersion: psm/v1\nkind: Bundle\nmetadata: {name: w}\nspec:\n  source: w\n  "

func parse(text string) (Document, error) {
	return ParseDocument(decode.File("doc.yaml", []byte(text)).Others[0], "ns")
}

// read takes its options from lines of a Bundle document's spec.
func read(t *testing.T, spec string, options ...fixture.BundleOption) (*desired.Revision, []decode.Warning, error) {
	t.Helper()
	document, err := parse(header + spec)
	require.NoError(t, err)
	return Read("w", fixture.NewBundle("w", options...).FS(), document.Options)
}

func contentOf(t *testing.T, revision *desired.Revision, kind, name string) string {
	t.Helper()
	at := slices.IndexFunc(revision.Bundle.Objects, func(o *desired.Object) bool { return o.Kind == kind && o.Name == name })
	require.GreaterOrEqual(t, at, 0, "no %s %s", kind, name)
	data, err := revision.Bundle.Objects[at].JSON()
	require.NoError(t, err)
	return string(data)
}

func asJSON(t *testing.T, text string) string {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(text))
	require.NoError(t, err)
	return string(data)
}

func withExtra(manifest string) fixture.BundleOption { return fixture.WithManifest("x", manifest) }

func withWebhook(kind v1alpha1.WebhookAdmissionType, crds ...string) fixture.BundleOption {
	return func(b *fixture.Bundle) {
		fixture.WithInstallModes(v1alpha1.InstallModeTypeAllNamespaces)(b)
		b.CSV.Spec.WebhookDefinitions = []v1alpha1.WebhookDescription{{
			Type: kind, GenerateName: "w", DeploymentName: "w", TargetPort: new(intstr.FromInt32(9443)), ConversionCRDs: crds,
		}}
	}
}

func withVolume(source corev1.VolumeSource) fixture.BundleOption {
	return func(b *fixture.Bundle) {
		fixture.Deployment(b.CSV).Template.Spec.Volumes = []corev1.Volume{{Name: "v", VolumeSource: source}}
	}
}

func addTo(kind, path string) string {
	return "patches: [{target: {kind: " + kind + "}, patch: [{op: add, path: " + path + ", value: a}]}]"
}

// withAliases adds small files that each expand to about 300,000 values, which is within the limit on a file.
func withAliases(folder string, files int) fixture.BundleOption {
	return func(b *fixture.Bundle) {
		for i := range files {
			content := "a: &a [" + strings.Repeat("x, ", 1000) + "]\nb: [" + strings.Repeat("*a, ", 300) + "]"
			fixture.WithFile(fmt.Sprintf("%s/%d.yaml", folder, i), content)(b)
		}
	}
}

func TestObjectsComeInOrderUnderOLMsNames(t *testing.T) {
	revision, warnings, err := Read("w", fixture.NewBundle("w").FS(), Options{Namespace: "ns"})
	require.NoError(t, err)
	assert.Empty(t, warnings)
	var got []string
	for _, o := range revision.Bundle.Objects {
		got = append(got, fmt.Sprintf("%d %s %s", o.Phase, o.Kind, o.Key()))
	}
	const role, clusterRole = "w.v1.0.0-w-51Xfe4QdWKC4yrCugbNBxHi44vO0EAFEAJOwp0", "w.v1.0.0-5ybPsweZ264jIQ0RfTMJYdqnXZeQCJPuoqbce"
	assert.Equal(t, []string{
		"0 Namespace /ns", "1 CustomResourceDefinition /things.w.example.com", "2 ServiceAccount ns/w",
		"3 ClusterRole /" + clusterRole, "3 ClusterRoleBinding /" + clusterRole, "3 Role ns/" + role, "3 RoleBinding ns/" + role,
		"4 ClusterRole /w-reader", "4 ConfigMap ns/w-settings", "4 Service ns/w-metrics", "5 OperatorGroup ns/psm",
	}, got)
	assert.Equal(t, []string{"v1"}, revision.Bundle.Objects[1].Served)
	assert.Equal(t, []string{"w", "w", "ns/w.v1.0.0"}, []string{revision.Bundle.Name, revision.Package, revision.Key().String()})

	const labels = `olm.managed: "true", olm.owner: w.v1.0.0, olm.owner.namespace: ns, olm.owner.kind: ClusterServiceVersion, olm.permissions.hash: `
	const start = "apiVersion: rbac.authorization.k8s.io/v1\nmetadata: {namespace: ns, name: " + role + ", labels: {" + labels
	assert.JSONEq(t, asJSON(t, start+`JtCz3bnTLnzGI6GAJpA3mlzxNUQuDNyXW2tUt}}
kind: Role
rules: [{apiGroups: [""], resources: [pods], verbs: [list]}]`), contentOf(t, revision, "Role", role))
	assert.JSONEq(t, asJSON(t, start+`699IPQ4yrVmxMjDMvw8TKOWrtxitTFNy6gh30D}}
kind: RoleBinding
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: `+role+`}
subjects: [{kind: ServiceAccount, name: w, namespace: ns}]`), contentOf(t, revision, "RoleBinding", role))
}

func TestObjectsAreReadyToApply(t *testing.T) {
	const (
		rbac, here = "apiVersion: rbac.authorization.k8s.io/v1\n", "metadata: {name: x, namespace: ns}\n"
		named      = "metadata: {name: x}\n"
		configMap  = "apiVersion: v1\nkind: ConfigMap\n"
		secret     = "apiVersion: v1\nkind: Secret\n"
		service    = "apiVersion: v1\nkind: Service\n"
		crd        = "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\n" + named
		monitor    = "apiVersion: monitoring.coreos.com/v1\nkind: ServiceMonitor\n"
	)
	tests := map[string]struct {
		shipped, want, warning, spec string
		options                      with
	}{
		"what a server wrote": {
			shipped: service + "metadata: {name: x, namespace: old, uid: u, creationTimestamp: null, labels: {olm.owner: o}}\n" +
				"spec: {clusterIP: '', selector: null, ports: [{port: 80, targetPort: 0}]}\nstatus: {loadBalancer: {}}",
			want: service + here + "spec: {ports: [{port: 80}]}",
		},
		"numbers where text belongs": {
			shipped: configMap + named + "data: {a: 1.10}", want: configMap + here + "data: {a: '1.10'}", warning: "x.yaml:4: data.a: is an unquoted",
		},
		"a role without an apiVersion or rules": {
			shipped: "kind: ClusterRole\n" + here, want: rbac + "kind: ClusterRole\n" + named + "rules: []", warning: "corrected to rbac.authorization.k8s.io/v1",
		},
		"an aggregated role": {
			shipped: rbac + "kind: ClusterRole\n" + named + "aggregationRule: {clusterRoleSelectors: [{matchLabels: {a: b}}]}\nrules: [{verbs: [get]}]",
			want:    rbac + "kind: ClusterRole\n" + named + "aggregationRule: {clusterRoleSelectors: [{matchLabels: {a: b}}]}",
		},
		"a binding without subjects": {
			shipped: rbac + "kind: RoleBinding\n" + named + "roleRef: {kind: Role, name: r}",
			want:    rbac + "kind: RoleBinding\n" + here + "roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: r}\nsubjects: []",
		},
		"a shipped account wins": {
			shipped: "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: w}\nsecrets: []\nautomountServiceAccountToken: false",
			want:    "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: w, namespace: ns, labels: {olm.managed: 'true'}}\nautomountServiceAccountToken: false",
		},
		"stringData and an empty key": {
			shipped: secret + named + "data: {a: YQ==, b: YQ==, c: ''}\nstringData: {b: b}", want: secret + here + "data: {a: YQ==, b: Yg==}",
		},
		"empty keys that the type needs": {
			shipped: secret + named + "type: kubernetes.io/tls\ndata: {tls.crt: '', tls.key: '', ca.crt: ''}",
			want:    secret + here + "type: kubernetes.io/tls\ndata: {tls.crt: '', tls.key: ''}",
		},
		"an empty key to fill": {shipped: configMap + named + "data: {a: ''}", want: configMap + here},
		"an empty file to mount": {
			options: with{withVolume(corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: "x"}}})},
			shipped: configMap + named + "data: {a: ''}", want: configMap + here + "data: {a: ''}",
		},
		"a webhook's Service": {
			options: with{withWebhook(v1alpha1.MutatingAdmissionWebhook)},
			shipped: service + "metadata: {name: w-service}\nspec: {selector: {a: b}, ports: [{port: 443, targetPort: 1}, {port: 80}]}",
			want: service + "metadata: {name: w-service, namespace: ns}\n" +
				"spec: {ports: [{name: '443', port: 443, protocol: TCP, targetPort: 9443}, {name: '80', port: 80}]}",
		},
		"conversion that OLM sets": {
			options: with{withWebhook(v1alpha1.ConversionWebhook, "x")},
			shipped: crd + "spec: {conversion: {strategy: Webhook}, versions: [{name: v1}]}", want: crd + "spec: {versions: [{name: v1}]}",
		},
		"a placeholder for a CA": {
			shipped: crd + "spec: {conversion: {webhook: {clientConfig: {caBundle: Cg==, url: u}}}, versions: [{name: v1}]}",
			want:    crd + "spec: {conversion: {webhook: {clientConfig: {url: u}}}, versions: [{name: v1}]}",
		},
		"an unknown field deep in a schema": {
			shipped: crd + "spec: {versions: [{served: false, subresources: {status: {}}, schema: {openAPIV3Schema: {items: {minimum: 0, default: 0, colour: red}}}}]}",
			want:    crd + "spec: {versions: [{served: false, subresources: {status: {}}, schema: {openAPIV3Schema: {items: {minimum: 0, default: 0}}}}]}",
			warning: "openAPIV3Schema.items.colour: dropped, because a CustomResourceDefinition has no such field",
		},
		"a kind without a Go type": {
			shipped: monitor + named + "spec: {any: [{a: 1, b: null}], empty: {}}\nstatus: {}", want: monitor + here + "spec: {any: [{a: 1}], empty: {}}",
		},
		"the same object twice": {shipped: configMap + named + "---\n" + configMap + here, want: configMap + here},
		"two that differ": {
			shipped: configMap + named + "---\n" + configMap + named + "data: {a: b}", want: configMap + here + "data: {a: b}", warning: "ConfigMap x differs",
		},
		"a merge patch": {
			spec:    "patches: [{target: {kind: ConfigMap, name: x}, patch: {data: {a: null, c: d}}}]",
			shipped: configMap + named + "data: {a: b}", want: configMap + here + "data: {c: d}",
		},
		"a JSON patch that starts a list": {
			spec:    "patches: [{target: {kind: Role}, patch: [{op: add, path: /rules/0/verbs/-, value: get}, {op: add, path: /rules/1/verbs, value: [list]}]}]",
			shipped: rbac + "kind: Role\n" + named, want: rbac + "kind: Role\n" + here + "rules: [{verbs: [get]}, {verbs: [list]}]",
		},
		"a JSON patch as text": {
			spec:    `patches: [{target: {kind: ConfigMap}, patch: "- {op: add, path: /data/c, value: d}"}]`,
			shipped: configMap + named + "data: {}", want: configMap + here + "data: {c: d}",
		},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			revision, warnings, err := read(t, tc.spec, append(tc.options, withExtra(tc.shipped))...)
			require.NoError(t, err)
			var want struct {
				Kind     string
				Metadata struct{ Name string }
			}
			require.NoError(t, json.Unmarshal([]byte(asJSON(t, tc.want)), &want))
			assert.JSONEq(t, asJSON(t, tc.want), contentOf(t, revision, want.Kind, want.Metadata.Name))
			if tc.warning == "" {
				assert.Empty(t, warnings)
			} else {
				assert.Contains(t, strings.Join(decode.Texts(warnings), "\n"), tc.warning)
			}
		})
	}
}

func TestOperatorGroup(t *testing.T) {
	for name, tc := range map[string]struct {
		spec, want string
		modes      []v1alpha1.InstallModeType
	}{
		"all, if supported": {modes: []v1alpha1.InstallModeType{"OwnNamespace", "AllNamespaces"}},
		"or else its own":   {modes: []v1alpha1.InstallModeType{"OwnNamespace"}, want: "spec: {targetNamespaces: [ns]}"},
		"all, as asked":     {modes: []v1alpha1.InstallModeType{"AllNamespaces"}, spec: `targetNamespaces: [""]`},
		"some, as asked":    {modes: []v1alpha1.InstallModeType{"MultiNamespace"}, spec: "targetNamespaces: [b, a, b]", want: "spec: {targetNamespaces: [a, b]}"},
	} {
		revision, _, err := read(t, tc.spec, fixture.WithInstallModes(tc.modes...))
		require.NoError(t, err, name)
		const group = "apiVersion: operators.coreos.com/v1\nkind: OperatorGroup\nmetadata: {name: psm, namespace: ns}\n"
		assert.JSONEq(t, asJSON(t, group+tc.want), contentOf(t, revision, "OperatorGroup", "psm"), name)
	}
}

func TestWarnings(t *testing.T) {
	for want, option := range map[string]fixture.BundleOption{
		"owns the CRD things.w.example.com, which the bundle lacks": fixture.WithoutManifest("crd"),
		"which does not serve it":                                   func(b *fixture.Bundle) { b.CRD.Spec.Versions[0].Served = false },
		"runs as the ServiceAccount other":                          func(b *fixture.Bundle) { fixture.Deployment(b.CSV).Template.Spec.ServiceAccountName = "other" },
		"image: is missing":                                         fixture.WithCSV(fixture.WithImage("")),
		"may not have example.com/v1 Secret":                        withExtra("apiVersion: example.com/v1\nkind: Secret"),
		"may not have v1 Namespace":                                 withExtra("apiVersion: v1\nkind: Namespace"),
		"x.yaml: skipped, because it has only comments":             withExtra("# soon"),
		"README.md: skipped, because it is no manifest":             fixture.WithFile("manifests/README.md", "Hello."),
		"manifests/sub: skipped":                                    fixture.WithFile("manifests/sub/a.yaml", "["),
		"dependencies.yaml:1: is not valid YAML":                    fixture.WithFile("metadata/dependencies.yaml", "a: b: c"),
	} {
		_, warnings, err := read(t, "", option)
		require.NoError(t, err, want)
		require.Len(t, warnings, 1, want)
		assert.Contains(t, warnings[0].Text, want)
		assert.Equal(t, strings.Contains(want, "skipped, because it"), warnings[0].Cosmetic, want)
	}
}

func TestRefusals(t *testing.T) {
	const secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: x}\n"
	tests := map[string]struct {
		spec    string
		options with
	}{
		"w/manifests/x.yaml:1: is not valid YAML": {options: with{withExtra("a: b: c")}},
		"x.yaml: is empty":                        {options: with{withExtra("")}},
		"x.yaml:1: kind: is missing":              {options: with{withExtra("apiVersion: v1\ndata: {}")}},
		"metadata.name: is missing":               {options: with{withExtra("apiVersion: v1\nkind: Service")}},
		"which Kubernetes no longer serves": {
			options: with{withExtra("apiVersion: apiextensions.k8s.io/v1beta1\nkind: CustomResourceDefinition")},
		},
		"has no ClusterServiceVersion":                                  {options: with{fixture.WithoutManifest("csv")}},
		"has a second ClusterServiceVersion":                            {options: with{withExtra(fixture.YAML(fixture.New()))}},
		"w: has no folder metadata":                                     {options: with{fixture.WithoutFile("metadata/annotations.yaml")}},
		"names no package":                                              {options: with{fixture.WithFile("metadata/annotations.yaml", "annotations: {}")}},
		"cannot watch other from ns":                                    {spec: "targetNamespaces: [other]"},
		"spec.patches[0]: its target matches none":                      {spec: "patches: [{target: {kind: Service, name: other}, patch: {a: b}}]"},
		"is no longer a Service":                                        {spec: "patches: [{target: {kind: Service}, patch: {kind: Secret}}]"},
		"data.a: is something else; write base64":                       {options: with{withExtra(secret + "data: {a: hunter2!}")}},
		"stringData: is something else":                                 {options: with{withExtra(secret + "stringData: hunter2")}},
		"names no anchor":                                               {options: with{withExtra(secret + "stringData: {a: *hunter2}")}},
		"the index 1000000 is outside its list, which has the length 1": {spec: addTo("Service", "/spec/ports/1000000/name")},
		"the index 1000000 is outside its list, which has the length 0": {spec: addTo("Service", "/spec/absent/1000000")},
		"the index 99999999999999999999 is outside":                     {spec: addTo("Service", "/spec/ports/-1/absent/99999999999999999999/a")},
		"grows past the limit of 8 MiB": {
			spec: "patches: [{target: {kind: ConfigMap}, patch: [" +
				strings.Repeat("{op: copy, from: /data, path: /data/a}, {op: copy, from: /data, path: /data/b}, ", 20) + "]}]",
			options: with{withExtra("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: x}\ndata: {a: b}")},
		},
		"w: with its aliases expanded and its patches applied, is past the limit": {options: with{withAliases("manifests", 4)}},
		"is past the limit of 32 MiB or 1000000 values":                           {options: with{withAliases("metadata", 4)}},
		"cannot patch w/manifests/x.yaml": {
			spec:    "patches: [{target: {kind: Secret}, patch: [{op: test, path: /stringData/a, value: hunter2}]}]",
			options: with{withExtra(secret + "stringData: {a: hunter22}")},
		},
		"csv.yaml, once changed: spec.install.spec.deployments[0].spec.replicas: is \"two\"": {
			spec: "patches: [{target: {kind: ClusterServiceVersion}, patch: [{op: add, path: " + fixture.DeploymentPointer + "/replicas, value: two}]}]",
		},
	}
	for want, tc := range tests {
		t.Run(want, func(t *testing.T) {
			revision, _, err := read(t, tc.spec, tc.options...)
			require.ErrorContains(t, err, want)
			assert.NotContains(t, err.Error(), "hunter2")
			assert.Nil(t, revision)
		})
	}
}

func TestAPatchOfTheCSVReachesItsRolesAndWarnings(t *testing.T) {
	revision, warnings, err := read(t, `patches:
    - target: {kind: ClusterServiceVersion}
      patch:
        - {op: remove, path: /spec/install/spec/clusterPermissions}
        - {op: add, path: `+fixture.ContainerPointer+`/image, value: informer/w}`, fixture.WithCSV(fixture.WithImage("")))
	require.NoError(t, err)
	assert.Empty(t, warnings)
	assert.Equal(t, "informer/w", fixture.Container(revision.CSV).Image)
	assert.False(t, slices.ContainsFunc(revision.Bundle.Objects, func(o *desired.Object) bool { return o.Kind == "ClusterRoleBinding" }))
}

func TestConfig(t *testing.T) {
	revision, warnings, err := read(t, `config:
    env: [{name: C, value: new}, {name: A, value: new}]
    envFrom: [{configMapRef: {name: c}}]
    resources: {limits: {memory: 1Gi}}
    volumes: [{name: v, emptyDir: {}}]
    volumeMounts: [{name: v, mountPath: /v}]
    tolerations: [{operator: Exists}]
    nodeSelector: {new: "true"}
    annotations: {old: new, new: new}
    affinity: {podAntiAffinity: {}}`,
		withVolume(corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{}}),
		fixture.WithCSV(fixture.WithEnv("A", "old"), fixture.WithEnv("B", "old"), fixture.WithTopology("HighlyAvailable"), func(csv *fixture.CSV) {
			template := &fixture.Deployment(csv).Template
			template.Annotations, template.Spec.NodeSelector = map[string]string{"old": "old"}, map[string]string{"old": "true"}
		}))
	require.NoError(t, err)
	assert.Empty(t, warnings)
	assert.Equal(t, map[string]string{"old": "new", "new": "new"}, revision.Bundle.DeploymentAnnotations)
	got, err := json.Marshal(fixture.Deployment(revision.CSV).Template)
	require.NoError(t, err)
	assert.JSONEq(t, asJSON(t, `
metadata: {labels: {app: w}, annotations: {old: old, new: new}}
spec:
  serviceAccountName: w
  nodeSelector: {new: "true"}
  tolerations: [{operator: Exists}]
  volumes: [{name: v, emptyDir: {}}]
  containers:
    - name: manager
      image: registry.example/w:1.0.0
      ports: [{containerPort: 8443, protocol: TCP}]
      env: [{name: A, value: new}, {name: B, value: old}, {name: C, value: new}]
      envFrom: [{configMapRef: {name: c}}]
      resources: {limits: {memory: 1Gi}}
      volumeMounts: [{name: v, mountPath: /v}]`), string(got))
}

func TestParseDocument(t *testing.T) {
	document, err := parse(header + "adopt: true\n  rollout: {rollback: false, healthyFor: 1m30s}")
	require.NoError(t, err)
	policy := desired.Policy{Adopt: new(true), Rollback: new(false), HealthyFor: 90 * time.Second}
	assert.Equal(t, Document{Source: "w", Options: Options{Name: "w", Namespace: "ns"}, Policy: policy}, document)

	for text, want := range map[string]string{
		header + "colour: red":                                          "doc.yaml:6: spec.colour: is not a known field; use one of adopt, catalog,",
		header + "pullsecret: a":                                        "is not a known field; write pullSecret",
		header + "config: {env: [{name: A, valu: b}]}":                  "doc.yaml:6: spec.config.env[0].valu: is not a known field",
		header + "config: {resources: {limits: {cpu: '1e-999999999'}}}": "a quantity has an exponent",
		header + "source: other":                                        "spec.source: appears more than once",
		header + "rollout: {healthyFor: 0s}":                            `doc.yaml:6: spec.rollout.healthyFor: is "0s"; write a duration above zero`,
		header + "rollout: {healthyFor: -1m}":                           "write a duration above zero",
		header + "rollout: {healthyFor: 30}":                            "with its unit",
		header + addTo("A", strings.Repeat("/a", 101)):                  "has a path deeper than the limit of 100 levels",
		header + "patches: [{target: {kind: A}, patch: '[&a " + strings.Repeat("x", 1<<20) + strings.Repeat(", *a", 9) + "]'}]": "past the limits on a file",
		header + "pullSecret: a":                                      "spec.pullSecret: is for images",
		header + "targetNamespaces:\n  - a\n  - ''":                   "doc.yaml:8: spec.targetNamespaces[1]",
		header + "patches: [{patch: {}}]":                             "spec.patches[0]: has no target.kind",
		header + "patches: [{target: {kind: A}}]":                     "has no valid patch",
		header + "patches: [{target: {kind: A}, patch: [{op: a}]}]":   "has no valid patch",
		strings.Replace(header, "v1", "v2", 1):                        `doc.yaml:1: apiVersion: is "psm/v2"`,
		strings.Replace(header, "w}", "w, namespace: Team}", 1):       "doc.yaml:3: metadata.namespace: a lowercase",
		strings.Replace(header, "name: w", "", 1):                     "metadata.name: is missing",
		strings.Replace(header, "source: w", "source: docker://w", 1): "has a scheme that psm does not read",
	} {
		_, err := parse(text)
		assert.ErrorContains(t, err, want)
	}
}

func TestParseADocumentWithACatalog(t *testing.T) {
	with := func(catalog, more string) string {
		return strings.Replace(header, "source: w", "catalog: {"+catalog+"}", 1) + more
	}
	const good = "source: 'oci://r.example/c:1', package: w"
	document, err := parse(with(good+", version: 1.2", "rollout: {approval: Manual, minAge: 48h}"))
	require.NoError(t, err)
	assert.Equal(t, []string{"oci://r.example/c:1", "1.2"}, []string{document.Source, document.Catalog.Within.String()})
	assert.Equal(t, DefaultInterval, document.Catalog.Interval)
	assert.Equal(t, desired.Policy{Rollback: new(true), UpgradePolicy: desired.UpgradePolicy{Approval: "Manual", MinAge: 48 * time.Hour}}, document.Policy)

	for text, want := range map[string]string{
		with(good, "source: w"):                                             "stands in place of spec.source",
		with("package: w", ""):                                              "spec.catalog.source: is missing",
		with("source: c", ""):                                               "spec.catalog.package: is missing",
		with("source: 'catalogsource://c', package: w", ""):                 "catalogsource://NAMESPACE/NAME",
		with("source: 'oci://ann:secret@r.example/c', package: w", ""):      "login",
		with(good+", version: newest", ""):                                  "is no range of versions",
		with(good+", interval: 1ms", ""):                                    "is below a second",
		with(good, "rollout: {approval: manual}"):                           "write Automatic, Manual or NewRights",
		with(good, "rollout: {approved: 1.2.0}"):                            "write the digest",
		with(good, "rollout: {minAge: 2d}"):                                 "such as 90s, 5m or 48h",
		with(good, "rollout: {windows: [{schedule: '0 2', duration: 4h}]}"): "spec.rollout.windows[0]: the schedule",
	} {
		_, err := parse(text)
		assert.ErrorContains(t, err, want)
	}
}

// requireSound checks what the controller relies on in every revision.
func requireSound(t *testing.T, revision *desired.Revision) {
	t.Helper()
	require.True(t, slices.IsSortedFunc(revision.Bundle.Objects, func(a, b *desired.Object) int { return int(a.Phase - b.Phase) }))
	for _, object := range revision.Bundle.Objects {
		kind := desired.Kinds[desired.KindIndex(object.Kind)]
		require.Equal(t, kind.Group, object.Group)
		require.Equal(t, kind.Namespaced, object.Namespace == "ns", object.Ref)
		manifest, err := object.Manifest()
		require.NoError(t, err)
		require.NotContains(t, manifest.Object, "status")
		require.NotContains(t, manifest.Object["metadata"], "creationTimestamp")
		require.Equal(t, object.Phase == desired.PhasePermissions, manifest.GetLabels()[labelOwner] != "", object.Ref)
	}
}

func TestRealBundles(t *testing.T) {
	for _, folder := range fixture.Shared("bundles/*/*") {
		t.Run(filepath.Base(folder), func(t *testing.T) {
			revision, _, err := Read(folder, os.DirFS(folder), Options{Namespace: "ns"})
			require.NoError(t, err)
			requireSound(t, revision)
			again, _, err := Read(folder, os.DirFS(folder), Options{Namespace: "ns", Config: &v1alpha1.SubscriptionConfig{}})
			require.NoError(t, err)
			assert.Equal(t, revision.Bundle, again.Bundle, "an empty config changed the objects")
		})
	}
}

func FuzzRead(f *testing.F) {
	files := fixture.NewBundle("w").Files()
	for _, name := range slices.Sorted(maps.Keys(files)) {
		f.Add(name, files[name], `{"metadata": {"labels": {"a": "b"}}}`)
	}
	f.Add("manifests/x.yaml", []byte("kind: Secret\nmetadata: {name: x}\nstringData: {a: b}"), `[{"op": "copy", "from": "/spec", "path": "/status"}]`)
	f.Fuzz(func(t *testing.T, name string, content []byte, patch string) {
		options := Options{Namespace: "ns", Patches: []Patch{{Target: Target{Kind: "Service"}, Patch: []byte(patch)}}}
		if revision, _, err := Read("w", fixture.NewBundle("w", fixture.WithFile(name, string(content))).FS(), options); err == nil {
			requireSound(t, revision)
		}
	})
}

func TestABindingForAnotherNamespace(t *testing.T) {
	const elsewhere = "{kind: ServiceAccount, name: w, namespace: w-system}"
	for name, tc := range map[string]struct {
		subjects string
		warns    bool
	}{
		"the bundle's account":   {elsewhere, true},
		"in this namespace too":  {elsewhere + ", {kind: ServiceAccount, name: w, namespace: ns}", false},
		"without a namespace":    {"{kind: ServiceAccount, name: w}", false},
		"someone else's account": {"{kind: ServiceAccount, name: prometheus, namespace: monitoring}", false},
	} {
		for _, kind := range []string{"RoleBinding", "ClusterRoleBinding"} {
			t.Run(name+"/"+kind, func(t *testing.T) {
				_, warnings, err := read(t, "", withExtra("apiVersion: rbac.authorization.k8s.io/v1\nkind: "+kind+
					"\nmetadata: {name: x}\nroleRef: {kind: ClusterRole, name: r}\nsubjects: ["+tc.subjects+"]"))
				require.NoError(t, err)
				if !tc.warns {
					assert.Empty(t, warnings)
					return
				}
				require.Len(t, warnings, 1)
				assert.Contains(t, warnings[0].Text, "ServiceAccount w in the namespace w-system, so the bundle's account in ns does not get the role")
				assert.False(t, warnings[0].Cosmetic)
			})
		}
	}
}

func TestProperties(t *testing.T) {
	const (
		api   = `{type: olm.gvk, value: {group: w.example.com, kind: Thing, version: v1}}, `
		limit = `{"type": "olm.maxOpenShiftVersion", "value": "4.15"}`
		own   = `{type: olm.package, value: {packageName: w, version: 1.0.0}}`
	)
	withDeclared := func(value string) fixture.BundleOption {
		return func(b *fixture.Bundle) { b.CSV.Annotations = map[string]string{"olm.properties": value} }
	}
	withFile := fixture.WithFile("metadata/properties.yaml", "properties: ["+limit+"]")
	for name, tc := range map[string]struct {
		options  with
		want     string
		warnings int
	}{
		"the package and its APIs": {want: api + own},
		"the CSV's":                {options: with{withDeclared("[" + limit + "]")}, want: api + limit + "," + own},
		"the metadata's":           {options: with{withFile}, want: api + limit + "," + own},
		"each once":                {options: with{withFile, withDeclared("[" + limit + "]")}, want: api + limit + "," + own},
		"no list":                  {options: with{withDeclared(limit)}, want: api + own, warnings: 1},
		"a dependency": {
			options: with{fixture.WithFile("metadata/dependencies.yaml", "dependencies: [{type: olm.package, value: {packageName: d, version: '>1.0.0'}}]")},
			want:    api + own + ", {type: olm.package.required, value: {packageName: d, versionRange: '>1.0.0'}}",
		},
	} {
		t.Run(name, func(t *testing.T) {
			revision, warnings, err := read(t, "", tc.options...)
			require.NoError(t, err)
			assert.Len(t, warnings, tc.warnings)
			packed, err := revision.Pack()
			require.NoError(t, err)
			stored, err := desired.Unpack(packed)
			require.NoError(t, err)
			csv := &v1alpha1.ClusterServiceVersion{}
			stored.SetProperties(csv)
			assert.JSONEq(t, asJSON(t, "properties: ["+tc.want+"]"), csv.Annotations[desired.AnnotationProperties])
		})
	}
}
