package cli

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/psm-project/psm/test/fixture"
)

// invocation is a command line, with no cluster and no image unless an option gives one.
type invocation struct {
	program, stdin, image string
	args                  []string
}

type option func(*invocation)

func withImage(image string) option { return func(i *invocation) { i.image = image } }
func withStdin(text string) option  { return func(i *invocation) { i.stdin = text } }
func asPlugin() option              { return func(i *invocation) { i.program = "/bin/kubectl-psm" } }

func command(line string, options ...option) invocation {
	i := invocation{program: "psm", args: strings.Fields(line)}
	for _, option := range options {
		option(&i)
	}
	return i
}

func (i invocation) run(t *testing.T) (code int, stdout, stderr string) {
	t.Setenv("KUBECONFIG", filepath.Join(t.TempDir(), "absent"))
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	t.Setenv(releaseVariable, "")
	t.Setenv(imageVariable, i.image)
	var out, errOut bytes.Buffer
	code = Execute(t.Context(), append([]string{i.program}, i.args...), strings.NewReader(i.stdin), &out, &errOut)
	return code, out.String(), errOut.String()
}

func TestCommandLine(t *testing.T) {
	image, widget := withImage("i"), fixture.YAML(fixture.New())
	for name, c := range map[string]struct {
		invocation
		code int
		says string
	}{
		"nothing":                {command(""), 0, "Available Commands"},
		"a typo":                 {command("statsu", image), 1, `unknown command "statsu"`},
		"a word after start":     {command("start now", image), 1, `unknown command "now"`},
		"a word after flags":     {command("--name x now", image), 1, `unknown command "now"`},
		"flags alone start":      {command("--name x", image), 1, "no cluster is configured"},
		"not so as a plugin":     {command("--namespace x", image, asPlugin()), 0, "kubectl psm [command]"},
		"a plugin's start":       {command("start", image, asPlugin()), 1, "no cluster is configured"},
		"version":                {command("version"), 0, "psm devel (go"},
		"completion":             {command("completion bash"), 0, "__start_psm"},
		"no image":               {command("start"), 1, "set PACKAGESERVER_IMAGE"},
		"a blank image":          {command("start", withImage(" \n")), 1, "set PACKAGESERVER_IMAGE"},
		"a bad interval":         {command("start --interval 5", image), 1, `--interval is "5"`},
		"a bad topology":         {command("start --topology single", image), 1, "use one of auto, HighlyAvailable, SingleReplica"},
		"a bad instance":         {command("start --instance A.b", image), 1, "not a valid instance name"},
		"a bad node selector":    {command("start --node-selector linux", image), 1, "--node-selector is not KEY=VALUE"},
		"a bad ignore rule":      {command("start --ignore /spec", image), 1, "is not NAME:POINTER"},
		"a bad catalog address":  {command("start --catalog-address a=b", image), 1, "write NAMESPACE/NAME=HOST:PORT"},
		"no grace":               {command("start --gc-grace 0", image), 1, "above zero"},
		"OLM's ClusterOperator":  {command("start --cluster-operator operator-lifecycle-manager-packageserver", image), 1, "OLM writes"},
		"no release version":     {command("start --cluster-operator psm", image), 1, "set RELEASE_VERSION"},
		"start on stdin":         {command("start --manifests -", withStdin(widget)), 1, "cannot reload standard input"},
		"no usable manifest":     {command("start --manifests absent.yaml"), 1, "no manifest is usable:\nabsent.yaml"},
		"render needs no image":  {command("render --manifests - -n there", withStdin(widget)), 0, "namespace: there"},
		"one bad document":       {command("render --manifests -", withStdin(widget+"---\nkind: ClusterServiceVersion\n")), 1, "name: widget.v1"},
		"several make a List":    {command("render --manifests - --manifests embedded -o json", image, withStdin(widget)), 0, `"kind": "List"`},
		"an unknown name":        {command("render typo", image), 1, "known: openshift-operator-lifecycle-manager/packageserver"},
		"an error is not drift":  {command("diff", image), 2, "no cluster is configured"},
		"nor is an unknown flag": {command("diff --colour"), 2, "see 'psm diff --help'"},
		"resolve's error":        {command("resolve"), 2, "no cluster is configured"},
	} {
		t.Run(name, func(t *testing.T) {
			code, stdout, stderr := c.run(t)
			assert.Equal(t, c.code, code)
			assert.Contains(t, stdout+stderr, c.says)
		})
	}
}

func render(t *testing.T, line string, options ...option) *fixture.CSV {
	code, stdout, stderr := command("render "+line, options...).run(t)
	require.Zero(t, code, stderr)
	return fixture.Parse(t, stdout)
}

func TestRenderEmbedded(t *testing.T) {
	csv := render(t, "--name x -n olm --interval 5m --global-namespace olm --node-selector a=b --image flag", withImage("variable"))
	assert.Equal(t, "olm/x", csv.Namespace+"/"+csv.Name)
	assert.Equal(t, "flag", fixture.Container(csv).Image)
	assert.Equal(t, strings.Fields("/bin/package-server -v=4 --secure-port 5443 --global-namespace olm --interval 5m"), fixture.Container(csv).Command)
	assert.Equal(t, map[string]string{"a": "b"}, fixture.Deployment(csv).Template.Spec.NodeSelector)

	for topology, reference := range map[string]string{"HighlyAvailable": "highly-available", "SingleReplica": "single-replica"} {
		csv := render(t, "--topology "+topology, withImage("i"))
		want := csv.DeepCopy()
		fixture.WithTopology(topology)(want)
		assert.Equal(t, want, csv)
		for _, path := range fixture.Shared("reference/" + reference + ".json") {
			assertBehavesLike(t, path, csv)
		}
	}
}

// assertBehavesLike compares all but the descriptions with what the stock manager writes.
func assertBehavesLike(t *testing.T, path string, csv *fixture.CSV) {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	var stock fixture.CSV
	require.NoError(t, json.Unmarshal(data, &stock))
	fixture.Container(&stock).Image = fixture.Container(csv).Image
	ours, theirs := &csv.Spec, &stock.Spec
	theirs.Description, theirs.Keywords, theirs.Provider, theirs.Links, theirs.Maintainers = ours.Description, ours.Keywords, ours.Provider, nil, nil
	api := &theirs.APIServiceDefinitions.Owned[0]
	api.DisplayName, api.Description = ours.APIServiceDefinitions.Owned[0].DisplayName, ours.APIServiceDefinitions.Owned[0].Description
	assert.Equal(t, theirs, ours)
	assert.Subset(t, csv.Labels, stock.Labels)
	assert.Equal(t, stock.Annotations, csv.Annotations)
}

func TestRenderedOutputRendersTheSame(t *testing.T) {
	odd := fixture.YAML(fixture.New(fixture.WithAnnotation("a", "yes"), fixture.WithAnnotation("b", "2024-01-02"), fixture.WithAnnotation("c", "1e3\n\x1b\t")))
	for _, format := range []string{"yaml", "json"} {
		_, once, _ := command("render --manifests - -o "+format, withStdin(odd)).run(t)
		_, twice, warnings := command("render --manifests - -o "+format, withStdin(once)).run(t)
		assert.Equal(t, once, twice)
		assert.Empty(t, warnings)
		assert.Equal(t, fixture.Parse(t, odd).Annotations, fixture.Parse(t, once).Annotations)
	}
}
