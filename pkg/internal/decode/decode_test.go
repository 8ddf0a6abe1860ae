package decode

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/psm-project/psm/test/fixture"
)

const clean = `apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  name: widget.v1
  annotations:
    support: Équipe 設計 🚀
spec:
  displayName: Widget
  installModes: [{type: AllNamespaces, supported: true}]
  description: |
    One line.
    ---
    Another.
  version: 1.10.0
  install:
    strategy: deployment
    spec:
      deployments:
        - name: widget
          spec:
            replicas: 1
            selector: {matchLabels: {app: widget}}
            template:
              metadata: {labels: {app: widget}}
              spec:
                containers:
                  - name: manager
                    image: widget
`

// edit changes the text of a manifest.
type edit func(string) string

func with(old, replacement string) edit {
	return func(s string) string { return strings.Replace(s, old, replacement, 1) }
}

func withMetadata(lines string) edit { return with("metadata:\n", "metadata:\n  "+lines+"\n") }
func withSpec(lines string) edit     { return with("spec:\n", "spec:\n  "+lines+"\n") }
func withAnnotation(l string) edit   { return with("annotations:\n", "annotations:\n    "+l+"\n") }
func before(text string) edit        { return func(s string) string { return text + s } }
func after(text string) edit         { return func(s string) string { return s + text } }
func instead(text string) edit       { return func(string) string { return text } }
func withLineEnds(end string) edit {
	return func(s string) string { return strings.ReplaceAll(s, "\n", end) }
}

func withMemory(value string) edit {
	return after("                    resources: {limits: {memory: " + value + "}}\n")
}

func asUTF16(order binary.AppendByteOrder) edit {
	return func(s string) string {
		var data []byte
		for _, unit := range utf16.Encode([]rune(s)) {
			data = order.AppendUint16(data, unit)
		}
		return string(data)
	}
}

func asJSON(s string) string {
	data, err := yaml.YAMLToJSON([]byte(s))
	if err != nil {
		panic(err)
	}
	return string(data)
}

func decodeWith(edits ...edit) Result {
	text := clean
	for _, e := range edits {
		text = e(text)
	}
	return File("f.yaml", []byte(text))
}

func only(t *testing.T, r Result) Document {
	t.Helper()
	require.NoError(t, errors.Join(r.Errors...))
	require.Len(t, r.Documents, 1)
	return r.Documents[0]
}

func TestSavedFormsAreAlike(t *testing.T) {
	want := only(t, decodeWith())
	assert.Equal(t, "Équipe 設計 🚀", want.CSV.Annotations["support"])
	assert.Equal(t, "One line.\n---\nAnother.\n", want.CSV.Spec.Description)
	assert.Empty(t, want.Warnings)
	assert.Empty(t, want.Defects)

	tests := map[string][]edit{
		"CRLF":                    {withLineEnds("\r\n")},
		"CR":                      {withLineEnds("\r")},
		"BOM":                     {before("\ufeff")},
		"UTF-16 LE":               {before("\ufeff"), withLineEnds("\r\n"), asUTF16(binary.LittleEndian)},
		"UTF-16 BE":               {before("\ufeff"), asUTF16(binary.BigEndian)},
		"JSON with a # comment":   {asJSON, with(`"kind"`, "# why\n\"kind\"")},
		"empty documents":         {before("# comment\n---\n---\n"), after("---\n")},
		"directive and end mark":  {before("%YAML 1.1\n---\n"), after("...\n")},
		"joined files with BOMs":  {before("\ufeffkind: Service\n---\n\ufeff")},
		"JSON":                    {asJSON},
		"JSON with tabs":          {asJSON, with(`{"apiVersion"`, "{\n\t\"apiVersion\"")},
		"JSON with escapes":       {asJSON, with("🚀", `\ud83d\ude80`), with("com/v1", `com\/v1`)},
		"JSON stream":             {asJSON, before(`{"kind": "Service"}`)},
		"JSON array":              {asJSON, before("["), after("]")},
		"flow style":              {asJSON, with(`"kind":`, "kind: ")},
		"List":                    {asJSON, before(`{"kind": "List", "items": [`), after("]}")},
		"typed list":              {with("kind: ClusterServiceVersion\n", ""), asJSON, before(`{"kind": "ClusterServiceVersionList", "items": [`), after("]}")},
		"placeholder namespace":   {withMetadata("namespace: placeholder")},
		"anchors and a merge key": {with("- name: manager", "- <<: &c {name: manager, image: overridden}")},
		"null values":             {withSpec("keywords: null")},
		"whole float":             {with("replicas: 1", "replicas: 1.0")},
	}
	for name, edits := range tests {
		t.Run(name, func(t *testing.T) { assert.Equal(t, want, only(t, decodeWith(edits...))) })
	}
}

func TestCorrections(t *testing.T) {
	tests := map[string]struct {
		edit    edit
		warning string
		// like gives the clean manifest that the result equals.
		like []edit
	}{
		"wrong apiVersion": {edit: with("v1alpha1", "v3"), warning: `f.yaml:1: apiVersion: is "operators.coreos.com/v3"; corrected`},
		"unquoted date": {
			edit: withAnnotation("createdAt: 2024-01-02"), warning: "f.yaml:6: metadata.annotations.createdAt: is an unquoted date",
			like: []edit{withAnnotation(`createdAt: "2024-01-02"`)},
		},
		"unquoted version": {edit: with("1.10.0", "1.10"), warning: "spec.version: is an unquoted"},
		"unknown field":    {edit: withSpec("colour: red"), warning: "f.yaml:8: spec.colour: dropped"},
		"miscased field": {
			edit: withSpec("MinKubeVersion: 1.2.3"), warning: "f.yaml:8: spec.MinKubeVersion: read as minKubeVersion", like: []edit{withSpec("minKubeVersion: 1.2.3")},
		},
		"miscased parent":               {edit: with("deployments:", "Deployments:"), warning: "read as deployments"},
		"miscased beside the right one": {edit: withSpec("displayname: Other"), warning: "dropped, because displayName is there too"},
		"miscased and invalid":          {edit: withSpec("Keywords: [a, [b]]"), warning: "spec.Keywords: dropped, because it is no valid keywords"},
		"repeated key":                  {edit: withSpec("displayName: Other"), warning: "spec.displayName: appears more than once"},
		"missing resource name": {
			edit:    withSpec("customresourcedefinitions: {owned: [{name: a.b, kind: A, version: v1, resources: [{kind: Pod, version: v1}]}]}"),
			warning: "spec.customresourcedefinitions.owned[0].resources[0].name: is missing",
			like:    []edit{withSpec(`customresourcedefinitions: {owned: [{name: a.b, kind: A, version: v1, resources: [{name: "", kind: Pod, version: v1}]}]}`)},
		},
		"invalid namespace": {edit: withMetadata("namespace: PLACE_HOLDER"), warning: "metadata.namespace: is not a namespace name"},
		"status":            {edit: after("status: {phase: Succeeded}\n"), warning: "status: dropped"},
		"server metadata":   {edit: withMetadata("resourceVersion: '4'"), warning: "metadata.resourceVersion: dropped"},
		"OLM's finalizer":   {edit: withMetadata("finalizers: [operators.coreos.com/csv-cleanup]"), warning: "metadata.finalizers: dropped"},
		"OLM's annotation, and not the author's": {
			edit: withAnnotation("olm.operatorNamespace: other\n    olm.skipRange: <1.0.0"), warning: "olm.operatorNamespace: dropped",
			like: []edit{withAnnotation("olm.skipRange: <1.0.0")},
		},
		"OLM's label": {
			edit: withMetadata("labels: {operators.coreos.com/widget.ns: '', team: a}"), warning: "operators.coreos.com/widget.ns: dropped",
			like: []edit{withMetadata("labels: {team: a}")},
		},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			got := only(t, decodeWith(tc.edit))
			require.Len(t, got.Warnings, 1)
			assert.Contains(t, got.Warnings[0].Text, tc.warning)
			assert.Equal(t, only(t, decodeWith(tc.like...)).CSV, got.CSV)
		})
	}
}

func aliasBomb() string {
	text := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		text += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	return text
}

func TestRefusals(t *testing.T) {
	tests := map[string]struct {
		edit edit
		want string
	}{
		"empty":                     {instead(""), "f.yaml: is empty"},
		"only a comment":            {instead("# soon\n"), "f.yaml: is empty"},
		"not an object":             {instead("hello"), "f.yaml:1: is not a Kubernetes object"},
		"bad YAML":                  {with("  displayName", "\tdisplayName"), "f.yaml:8: is not valid YAML"},
		"tabs":                      {with("  displayName", "\tdisplayName"), "indent with spaces"},
		"no-break space":            {with("apiVersion: ", "apiVersion:\u00a0"), "replace the no-break spaces"},
		"Markdown fence":            {before("```yaml\n"), "remove the Markdown fence"},
		"JSON cut off":              {instead("{\n\"kind\": "), "f.yaml:2: ends in the middle of a JSON value"},
		"Latin-1":                   {with("É", "\xc9"), "f.yaml:6: is not UTF-8"},
		"UTF-16 LE without a BOM":   {asUTF16(binary.LittleEndian), "f.yaml:1: is not UTF-8, nor UTF-16 with a byte order mark; save the file"},
		"UTF-16 BE without a BOM":   {asUTF16(binary.BigEndian), "f.yaml:1: is not UTF-8, nor UTF-16 with a byte order mark; save the file"},
		"DOS end mark":              {after("\x1a"), "is not valid YAML: control characters are not allowed; remove the DOS end-of-file mark (Ctrl-Z)"},
		"JSON with a line comment":  {instead("{\n\"a\": 1, // why\n\"b\": 2}"), "f.yaml:2: has a comment"},
		"JSON with a block comment": {instead("{\n\n/* why */ \"b\": 2}"), "f.yaml:3: has a comment"},
		"JSON after a comment":      {instead("// why\n{\"b\": 2}"), "f.yaml:1: has a comment"},
		"JSON before a comment":     {instead("{\"b\": 2}\n// why"), "f.yaml:2: has a comment"},
		"huge exponent":             {withMemory(`"1e-1000000000"`), `limits.memory: "1e-1000000000" is not valid here: a quantity has an exponent`},
		"huge exponent, unquoted":   {withMemory("1e-1000000000"), "a quantity has an exponent"},
		"huge exponent in spaces":   {withMemory(`" 1E+01000000000 "`), "a quantity has an exponent"},
		"many digits":               {withMemory(strings.Repeat("9", 1<<20) + "Ki"), "a quantity has an exponent or a length"},
		"cut off in kind":           {instead("apiVersion: operators.coreos.com/v1alpha1\nkind: Clus"), `kind: is "Clus"`},
		"mistyped kind":             {with("ClusterServiceVersion", "CSV"), `f.yaml:1: kind: is "CSV"`},
		"cut off in spec":           {instead(strings.Split(clean, "  install:")[0]), "spec.install.spec.deployments: is missing"},
		"no name":                   {with("  name: widget.v1\n", ""), "metadata.name: is missing"},
		"invalid name":              {with("widget.v1", "Widget"), "f.yaml:4: metadata.name: a lowercase RFC 1123 subdomain"},
		"invalid label":             {withMetadata("labels: {team: a b}"), "f.yaml:4: metadata.labels.team: a valid label"},
		"no selector":               {with("selector: {matchLabels: {app: widget}}", ""), "f.yaml:19: spec.install.spec.deployments[0].spec.selector: is missing"},
		"no strategy":               {with("strategy: deployment", ""), "spec.install.strategy: is missing"},
		"unknown strategy":          {with("strategy: deployment", "strategy: Deployment"), `f.yaml:16: spec.install.strategy: is "Deployment"; write deployment`},
		"bad version":               {with("1.10.0", "latest"), `f.yaml:14: spec.version: is "latest"; write a semantic version`},
		"text for a number":         {with("replicas: 1", "replicas: two"), `f.yaml:21: spec.install.spec.deployments[0].spec.replicas: is "two"; write a whole`},
		"a fraction":                {with("replicas: 1", "replicas: 1.5"), "write a whole number"},
		"too large a number":        {with("replicas: 1", "replicas: 99999999999"), "write a smaller number"},
		"list for text":             {with("Widget", "[a]"), "spec.displayName: is a list; write text"},
		"bad quantity":              {after("                    resources: {limits: {cpu: lots}}\n"), `resources.limits.cpu: "lots" is not valid here`},
		"too large":                 {after("#" + strings.Repeat("x", MaxFileBytes)), "larger than the limit of 8 MiB"},
		"too many values":           {instead("a: [" + strings.Repeat("1,", maxValues) + "]"), "limit of 500000"},
		"deep YAML":                 {instead("a: " + strings.Repeat("[", 200) + strings.Repeat("]", 200)), "limit of 100 levels"},
		"deep JSON":                 {instead(strings.Repeat("[", 100_000)), "limit of 100 levels"},
		"alias bomb":                {instead(aliasBomb()), "aliases expanded"},
		"alias cycle":               {instead("a: &a [*a]"), "limit of 100 levels"},
		"long text, aliased":        {instead("a: &a " + strings.Repeat("x", 1<<20) + "\nb: [" + strings.Repeat("*a,", 9) + "]"), "with its aliases expanded"},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			result := decodeWith(tc.edit)
			require.ErrorContains(t, errors.Join(result.Errors...), tc.want)
			assert.Empty(t, result.Documents)
		})
	}
}

func TestABadDocumentCostsTheOthersNothing(t *testing.T) {
	result := decodeWith(after("---\nkind: Service\n---\na: b: c\n---\nkind: Service\n---\n" + with("widget.v1", "second")(clean)))
	require.Len(t, result.Documents, 2)
	assert.Equal(t, "second", result.Documents[1].CSV.Name)
	assert.Equal(t, []string{"Service"}, result.Skipped)
	require.Len(t, result.Errors, 1)
	assert.ErrorContains(t, result.Errors[0], "f.yaml:32:")
}

func TestDefects(t *testing.T) {
	const webhook = "webhookdefinitions: [{type: %s, generateName: w, deploymentName: %s, %s}]"
	tests := map[string]struct {
		edits []edit
		want  string
	}{
		"63 characters":         {edits: []edit{with("widget.v1", strings.Repeat("w", 63))}},
		"64 characters":         {[]edit{with("widget.v1", strings.Repeat("w", 64))}, "f.yaml:4: metadata.name: has 64 characters"},
		"a full minKubeVersion": {edits: []edit{withSpec("minKubeVersion: v1.21.0-0")}},
		"a short one":           {[]edit{withSpec(`minKubeVersion: "1.21"`)}, `f.yaml:8: spec.minKubeVersion: is "1.21"`},
		"replaces itself":       {[]edit{withSpec("replaces: widget.v1")}, "spec.replaces: names this CSV itself"},
		"no image": {
			[]edit{with("image: widget", "")}, "f.yaml:27: spec.install.spec.deployments[0].spec.template.spec.containers[0].image: is missing",
		},
		"a container's name":  {[]edit{with("name: manager", "name: Manager")}, "containers[0].name: a lowercase"},
		"another selector":    {[]edit{with("{app: widget}", "{app: other}")}, "f.yaml:22: spec.install.spec.deployments[0].spec.selector: does not match"},
		"an empty selector":   {[]edit{with("{matchLabels: {app: widget}}", "{}")}, "selector: is empty"},
		"no install mode":     {[]edit{with("supported: true", "supported: false")}, "spec.installModes: supports no mode"},
		"a mistyped mode":     {[]edit{with("AllNamespaces", "allNamespaces")}, `spec.installModes[0].type: is "allNamespaces"`},
		"a served webhook":    {edits: []edit{withSpec(fmt.Sprintf(webhook, "ConversionWebhook", "widget", "conversionCRDs: [a.b]"))}},
		"an unserved webhook": {[]edit{withSpec(fmt.Sprintf(webhook, "MutatingAdmissionWebhook", "other", ""))}, `deploymentName: is "other"`},
		"a webhook on all": {
			[]edit{withSpec(fmt.Sprintf(webhook, "MutatingAdmissionWebhook", "widget", "rules: [{apiGroups: ['*']}]"))}, "covers OLM's own API",
		},
		"conversion in one namespace": {
			[]edit{withSpec(fmt.Sprintf(webhook, "ConversionWebhook", "widget", "conversionCRDs: [a.b]")), with("AllNamespaces", "OwnNamespace")},
			"only if AllNamespaces",
		},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			defects := only(t, decodeWith(tc.edits...)).Defects
			if tc.want == "" {
				assert.Empty(t, defects)
				return
			}
			require.Len(t, defects, 1)
			assert.Contains(t, defects[0].Text, tc.want)
			assert.False(t, defects[0].Cosmetic)
		})
	}
}

func TestMessagesAreBounded(t *testing.T) {
	var kinds, keys strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&kinds, "---\nkind: K%d\n", i)
		fmt.Fprintf(&keys, "key%d: a\n", i)
	}
	for name, e := range map[string]edit{
		"a list of numbers": instead("[" + strings.Repeat("1,", 40_000) + "1]"),
		"broken documents":  instead(strings.Repeat("---\na: b: c\n", 5000)),
		"a long label":      withMetadata("labels: {? " + strings.Repeat("k", 1<<20) + ": v}"),
		"a long kind":       with("ClusterServiceVersion", strings.Repeat("k", 1<<20)),
		"many kinds":        instead(kinds.String()),
		"many fields":       after(keys.String()),
	} {
		result := decodeWith(e)
		said := fmt.Sprint(result.Errors, result.Skipped)
		for _, document := range result.Documents {
			said += fmt.Sprint(document.Warnings)
		}
		assert.Greater(t, len(said), 50, name)
		assert.Less(t, len(said), 5000, name)
	}
}

func TestADenseFileIsRefusedUnparsed(t *testing.T) {
	for name, content := range map[string]string{
		"nested lists":    strings.Repeat(strings.Repeat("- ", 49)+"a\n", 80_000),
		"nested keys":     strings.Repeat(strings.Repeat("? ", 49)+"a\n", 80_000),
		"nested brackets": strings.Repeat("- "+strings.Repeat("[", 40)+strings.Repeat("]", 40)+"\n", 80_000),
		"other line ends": strings.Repeat("-\u0085", 2_000_000),
	} {
		var start, end runtime.MemStats
		runtime.ReadMemStats(&start)
		result := File("f", []byte(content))
		runtime.ReadMemStats(&end)
		require.ErrorContains(t, errors.Join(result.Errors...), "limit of 500000", name)
		assert.Less(t, end.TotalAlloc-start.TotalAlloc, uint64(64<<20), name)
	}
}

func TestSpec(t *testing.T) {
	const spec = `{"install": {"spec": {"deployments": [{"spec": {"template": {"spec": {"containers": [
		{"image": "a@sha256:1e23456b", "env": [{"name": "A", "value": %q}], "resources": {"limits": {"memory": %s}}}]}}}}]}}}`
	digits := strings.Repeat("7", 1<<20)
	tests := map[string]struct{ env, memory, wantErr string }{
		"plain":                   {env: "a", memory: `"1e3"`},
		"an exponent elsewhere":   {env: "12e3456789", memory: `"1e3"`},
		"many digits elsewhere":   {env: digits, memory: "1000"},
		"a huge exponent":         {memory: `"1e-1000000000"`, wantErr: "a quantity has an exponent"},
		"as a number":             {memory: "1E1000000000", wantErr: "a quantity has an exponent"},
		"in spaces":               {memory: "\"\u00a01e-1000000000 \"", wantErr: "a quantity has an exponent"},
		"after an innocent value": {env: "12e3456789", memory: `"+.1e+1000000000"`, wantErr: "a quantity has an exponent"},
		"escaped":                 {memory: `"1\u0065-1000000000"`, wantErr: "quantities must match"},
		"many digits":             {memory: `"` + digits + `Ki"`, wantErr: "a quantity has an exponent or a length"},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			got, err := Spec(fmt.Appendf(nil, spec, tc.env, tc.memory))
			if tc.wantErr != "" {
				require.ErrorContains(t, err, tc.wantErr)
				return
			}
			require.NoError(t, err)
			container := got.InstallStrategy.StrategySpec.DeploymentSpecs[0].Spec.Template.Spec.Containers[0]
			assert.Equal(t, tc.env, container.Env[0].Value)
			assert.Equal(t, int64(1000), container.Resources.Limits.Memory().Value())
		})
	}
}

func TestAHugeNumberIsFoundAtAnyOffset(t *testing.T) {
	for i := range 8 {
		for j := range 8 {
			raw := strings.Repeat(" ", i) + "1," + strings.Repeat(" ", j) + "1e1000"
			assert.Equal(t, strings.Replace(raw, "1e", "xe", 1), string(spoilHugeNumbers([]byte(raw))))
		}
	}
}

func TestRealManifests(t *testing.T) {
	paths := append(fixture.Shared("corpus/*.yaml"), filepath.Join(fixture.Root(), "embed", "packageserver.clusterserviceversion.yaml"))
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			data, err := os.ReadFile(path)
			require.NoError(t, err)
			requireStable(t, only(t, File(path, data)))
		})
	}
}

// requireStable checks that a CSV, once written as JSON, reads back the same. Otherwise psm could never come to rest.
func requireStable(t *testing.T, document Document) {
	t.Helper()
	first, err := json.Marshal(document.CSV)
	require.NoError(t, err)
	second, err := json.Marshal(only(t, File("again", first)).CSV)
	require.NoError(t, err)
	require.JSONEq(t, string(first), string(second))
}

func FuzzFile(f *testing.F) {
	for _, seed := range []string{clean, asJSON(clean), asUTF16(binary.BigEndian)("\ufeff" + clean), "a: &a {<<: *a}", "kind: List\nitems: [[], ~]"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		result := File("f", data)
		require.Positive(t, len(result.Documents)+len(result.Skipped)+len(result.Errors), "input was swallowed")
		for _, document := range result.Documents {
			requireStable(t, document)
		}
	})
}
