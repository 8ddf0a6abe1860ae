package install

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

// bundleObjects are what three components and OLM write, by field manager.
var bundleObjects = map[string]string{
	"psm:olm/gadget": `
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: own, labels: {psm.managed: "true", olm.owner: gadget.v1}},
 rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: empty, labels: {psm.managed: "true"}}}
---
{apiVersion: v1, kind: Service, metadata: {name: metrics, labels: {psm.managed: "true"}}, spec: {selector: {app: gadget}, ports: [{port: 80}]}}
---
` + sharedSecret,
	"psm:olm/gizmo":   sharedSecret,
	"psm:team/gadget": `{apiVersion: v1, kind: ConfigMap, metadata: {name: teams, labels: {psm.managed: "true"}}, data: {key: a}}`,
	"olm": `
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: lifted, labels: {psm.managed: "true", olm.owner: gadget.v1}},
 rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}`,
}

const sharedSecret = `{apiVersion: v1, kind: Secret, metadata: {name: shared, labels: {psm.managed: shared}}, data: {key: YQ==}}`

func TestEditWarning(t *testing.T) {
	w := install(t, "edit-warning")
	managed := func(name string, options ...fixture.Option) {
		w.CreateCSV(append([]fixture.Option{
			fixture.WithName(name), fixture.WithLabel("psm.managed", "true"), fixture.WithLabel("psm.instance-namespace", "olm"),
		}, options...)...)
	}
	managed(fixture.Name)
	managed("gadget.v1", fixture.WithLabel("psm.component", "gadget"))
	managed("copy.v1", fixture.WithLabel("olm.copiedFrom", "elsewhere"))
	managed("foreign.v1", fixture.WithLabel("psm.instance-namespace", "other"))
	w.CreateCSV(fixture.WithName("unmanaged.v1"))
	for manager, objects := range bundleObjects {
		applied := w.Kubectl("apply", "--server-side", "--field-manager", manager, "-f", w.WriteFile("objects.yaml", objects))
		require.Zero(t, applied.Code, applied.Stderr)
	}

	edit := func(object, patch string, args ...string) string {
		result := w.Kubectl(append([]string{"patch", object, "--type", "merge", "-p", patch, "--dry-run=server"}, args...)...)
		require.Zero(t, result.Code, "it never denies: %s", result.Stderr)
		return result.Stderr
	}
	const (
		spec   = `{"spec": {"displayName": "Edited"}}`
		rules  = `{"rules": [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}]}`
		secret = `{"data": {"key": "Yg=="}}`
		noted  = `{"metadata": {"annotations": {"note": "a"}, "labels": {"team": "a"}, "finalizers": ["example.com/a"]}}`
	)
	setPauses(w)
	harness.Until(t, func() bool { return edit("csv/widget.v1", spec) != "" }, "there is no warning")
	for name, tc := range map[string]struct {
		object, patch string
		args          []string
		// pause is what the warning says to pause. Without it there is no warning.
		pause string
	}{
		"a CSV's spec":               {object: "csv/widget.v1", patch: spec, pause: "olm/widget.v1 --namespace olm"},
		"a bundle's CSV":             {object: "csv/gadget.v1", patch: spec, pause: "olm/gadget --namespace olm"},
		"another instance's CSV":     {object: "csv/foreign.v1", patch: spec, pause: "olm/foreign.v1 --namespace other"},
		"a role's rules":             {object: "clusterrole/own", patch: rules, pause: "olm/gadget --namespace olm"},
		"a removed field":            {object: "service/metrics", patch: `{"spec": {"selector": null}}`, pause: "olm/gadget --namespace olm"},
		"a removed label of psm's":   {object: "service/metrics", patch: `{"metadata": {"labels": null}}`, pause: "olm/gadget --namespace olm"},
		"another namespace's object": {object: "configmap/teams", patch: `{"data": {"key": "b"}}`, pause: "team/gadget --namespace team"},
		"a shared object":            {object: "secret/shared", patch: secret, pause: "olm/(gadget|gizmo) --namespace olm"},
		"psm's write to a CSV":       {object: "csv/widget.v1", patch: spec, args: []string{"--field-manager", "psm"}},
		"psm's write to a role":      {object: "clusterrole/own", patch: rules, args: []string{"--field-manager", "psm:olm/gizmo"}},
		"a CSV's status":             {object: "csv/widget.v1", patch: `{"status": {"phase": "Failed"}}`, args: []string{"--subresource", "status"}},
		"a CSV's foreign metadata":   {object: "csv/widget.v1", patch: noted},
		"a role's foreign metadata":  {object: "clusterrole/own", patch: noted},
		"a filled ConfigMap":         {object: "configmap/empty", patch: `{"data": {"key": "value"}}`},
		"OLM's copy of a CSV":        {object: "csv/copy.v1", patch: spec},
		"OLM's copy of a role":       {object: "clusterrole/lifted", patch: rules},
		"a CSV that is not psm's":    {object: "csv/unmanaged.v1", patch: spec},
	} {
		want := "^$"
		if tc.pause != "" {
			want = `will revert this edit.* psm pause ` + tc.pause + "\n$"
		}
		assert.Regexp(t, want, edit(tc.object, tc.patch, tc.args...), name)
	}

	setPauses(w, "gadget", "widget", "foreign.v1")
	harness.Until(t, func() bool { return edit("clusterrole/own", rules) == "" }, "the warning goes on during a pause")
	assert.Empty(t, edit("csv/gadget.v1", spec))
	assert.Contains(t, edit("secret/shared", secret), "psm pause olm/gizmo", "the other component still enforces it")
	assert.NotEmpty(t, edit("csv/widget.v1", spec), "a name must match whole")
	assert.NotEmpty(t, edit("csv/foreign.v1", spec), "its instance has pauses of its own")

	setPauses(w, fixture.Name)
	harness.Until(t, func() bool { return edit("csv/widget.v1", spec) == "" }, "the warning goes on during a pause")
	assert.NotEmpty(t, edit("clusterrole/own", rules))
}

// setPauses replaces the stored pauses. TestEditWarningKnowsTheStoredPause checks their form against psm's own.
func setPauses(w *harness.World, names ...string) {
	pauses := &corev1.ConfigMap{ObjectMeta: w.Meta("psm-pauses"), Data: map[string]string{"format": "1"}}
	for _, name := range names {
		pauses.Data[name] = fmt.Sprintf(`{"id":"1","namespace":%q,"name":%q,"by":"someone"}`, w.Namespace, name)
	}
	w.Ensure(pauses.DeepCopy())
	require.NoError(w, w.Cluster.Update(w.Context(), pauses))
}

func TestEditWarningKnowsTheStoredPause(t *testing.T) {
	w := install(t, "edit-warning")
	w.RunPod("psm")
	w.AwaitInSync(harness.PackageServer)
	warns := func() bool {
		return w.Kubectl("patch", "csv", harness.PackageServer, "--type", "merge", "-p", `{"spec": {"displayName": "Edited"}}`, "--dry-run=server").Stderr != ""
	}
	harness.Until(t, warns, "there is no warning")
	w.MustRun("pause", harness.PackageServer)
	harness.Until(t, func() bool { return !warns() }, "the warning goes on during a pause")
	w.MustRun("resume", harness.PackageServer)
	harness.Until(t, warns, "the warning does not come back")
}
