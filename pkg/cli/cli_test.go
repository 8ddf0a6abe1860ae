package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/psm-project/psm/pkg/internal/state"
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
	imageless := fixture.YAML(fixture.New(fixture.WithImage("")))
	for name, c := range map[string]struct {
		invocation
		code int
		says string
	}{
		"nothing":                  {command(""), 0, "Install and remove:"},
		"a typo":                   {command("statsu", image), 1, `unknown command "statsu"`},
		"a word after start":       {command("start now", image), 1, `unknown command "now"`},
		"a word after flags":       {command("--name x now", image), 1, `unknown command "now"`},
		"flags alone start":        {command("--name x", image), 1, "no cluster is configured"},
		"not so as a plugin":       {command("--namespace x", image, asPlugin()), 0, "kubectl psm [command]"},
		"a plugin's start":         {command("start", image, asPlugin()), 1, "no cluster is configured"},
		"version":                  {command("version"), 0, "psm devel (go"},
		"completion":               {command("completion bash"), 0, "__start_psm"},
		"no image":                 {command("start"), 1, "set PACKAGESERVER_IMAGE"},
		"a blank image":            {command("start", withImage(" \n")), 1, "set PACKAGESERVER_IMAGE"},
		"a bad interval":           {command("start --interval 5", image), 1, `--interval is "5"`},
		"a bad topology":           {command("start --topology single", image), 1, "use one of auto, HighlyAvailable, SingleReplica"},
		"a bad instance":           {command("start --instance A.b", image), 1, "not a valid instance name"},
		"a bad node selector":      {command("start --node-selector linux", image), 1, "--node-selector is not KEY=VALUE"},
		"a bad ignore rule":        {command("start --ignore /spec", image), 1, "is not NAME:POINTER"},
		"a bad catalog address":    {command("start --catalog-address a=b", image), 1, "write NAMESPACE/NAME=HOST:PORT"},
		"no grace":                 {command("start --gc-grace 0", image), 1, "above zero"},
		"OLM's ClusterOperator":    {command("start --cluster-operator operator-lifecycle-manager-packageserver", image), 1, "OLM writes"},
		"no release version":       {command("start --cluster-operator psm", image), 1, "set RELEASE_VERSION"},
		"an image without oci://":  {command("render --bundle registry.example/widget:1"), 1, "write oci:// before an image"},
		"start on stdin":           {command("start --manifests -", withStdin(widget)), 1, "cannot reload standard input"},
		"no usable manifest":       {command("start --manifests absent.yaml"), 1, "no manifest is usable:\nabsent.yaml"},
		"render needs no image":    {command("render --manifests - -n there", withStdin(widget)), 0, "namespace: there"},
		"one bad document":         {command("render --manifests -", withStdin(widget+"---\nkind: ClusterServiceVersion\n")), 1, "name: widget.v1"},
		"several make a List":      {command("render --manifests - --manifests embedded -o json", image, withStdin(widget)), 0, `"kind": "List"`},
		"an unknown name":          {command("render typo", image), 1, "known: openshift-operator-lifecycle-manager/packageserver"},
		"an error is not drift":    {command("diff", image), 2, "no cluster is configured"},
		"nor is an unknown flag":   {command("diff --colour"), 2, "see 'psm diff --help'"},
		"version as JSON":          {command("version -o json"), 0, `"version": "devel"`},
		"a plugin's examples":      {command("status --help", asPlugin()), 0, "  kubectl psm status -A"},
		"a plugin's completion":    {command("__complete status -o w", asPlugin()), 0, "wide\n"},
		"a bad toleration":         {command("start --tolerate a=b", image), 1, `--tolerate is "a=b"`},
		"a bad priority class":     {command("render --priority-class A_b", image), 1, `--priority-class is "A_b"`},
		"no usable bundle":         {command("start --bundle absent"), 1, "no manifest is usable:\nabsent"},
		"nothing to apply":         {command("apply"), 1, "say what to apply"},
		"nothing to delete":        {command("delete"), 1, "give one name"},
		"manifests without a wait": {command("status --manifests x"), 1, "add --wait"},
		"a warning passes":         {command("render --manifests -", withStdin(imageless)), 0, "image: is missing"},
		"but not with --strict":    {command("render --strict --manifests -", withStdin(imageless)), 1, "--strict allows no warning"},
		"unless it is cosmetic":    {command("render --strict --manifests -", withStdin(strings.Replace(widget, "/v1alpha1", "/v1", 1))), 0, "corrected to"},
		"a component's name":       {command("render widget --manifests -", withStdin(widget)), 0, "name: widget.v1"},
		"resolve's error":          {command("resolve"), 2, "no cluster is configured"},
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

func TestRenderPrintsABundleInOrder(t *testing.T) {
	folder := fixture.NewBundle("app").Write(t, filepath.Join(t.TempDir(), "bundle"))
	code, stdout, stderr := command("render --strict -n team -o json --bundle " + folder).run(t)
	require.Zero(t, code, stderr)
	var list struct{ Items []struct{ Kind string } }
	require.NoError(t, json.Unmarshal([]byte(stdout), &list))
	var kinds string
	for _, item := range list.Items {
		kinds += item.Kind + " "
	}
	assert.Regexp(t, `^Namespace CustomResourceDefinition ServiceAccount .*RoleBinding .*Service OperatorGroup ClusterServiceVersion $`, kinds)
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, errors.New("no space left") }

func TestLostOutputFailsTheCommand(t *testing.T) {
	for _, line := range []string{"version", "render --image i", "completion bash"} {
		var stderr bytes.Buffer
		assert.Equal(t, 1, Execute(t.Context(), strings.Fields("psm "+line), nil, fullDisk{}, &stderr), line)
		assert.Contains(t, stderr.String(), "no space left")
	}
}

func TestCompletionKnowsContexts(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config")
	require.NoError(t, fixture.WriteFile(path, "{kind: Config, apiVersion: v1, contexts: [{name: staging, context: {}}, {name: prod, context: {}}]}"))
	_, stdout, _ := command("__complete status --kubeconfig "+path+" --context=", asPlugin()).run(t)
	assert.Equal(t, "prod\nstaging\n:4\n", stdout)
}

func TestEveryCommandHasAnExample(t *testing.T) {
	for _, cmd := range newRoot(false).Commands() {
		assert.Contains(t, cmd.Example, "psm "+cmd.Name())
	}
}

func TestRollbackTarget(t *testing.T) {
	recordOf := func(outcomes ...state.Outcome) state.Record {
		record := state.Record{InForce: len(outcomes)}
		for i, outcome := range outcomes {
			record.History = append(record.History, state.Revision{Number: len(outcomes) - i, Digest: strconv.Itoa(i), Outcome: outcome})
		}
		return record
	}
	rolledBack := recordOf(state.Failed, state.Good, state.Good)
	rolledBack.InForce, rolledBack.Rollback = 2, &state.Rollback{}
	for name, c := range map[string]struct {
		record   state.Record
		to, want int
		err      string
	}{
		"the last good one": {recordOf(state.RollingOut, state.Failed, state.Good), 0, 1, ""},
		"any that is named": {recordOf(state.RollingOut, state.Failed, state.Good), 2, 2, ""},
		"after a rollback":  {rolledBack, 0, 0, "rolled back already"},
		"further back":      {rolledBack, 1, 1, ""},
		"a first install":   {recordOf(state.RollingOut), 0, 0, "no earlier revision"},
		"none was good":     {recordOf(state.RollingOut, state.Superseded), 0, 0, "with --to"},
		"an unknown one":    {recordOf(state.Good, state.Good), 7, 0, "has no revision 7"},
		"the one in force":  {recordOf(state.Good, state.Good), 2, 0, "in force already"},
	} {
		t.Run(name, func(t *testing.T) {
			target, err := rollbackTarget(c.record, c.to, c.to != 0)
			if c.err != "" {
				require.ErrorContains(t, err, c.err)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, c.want, target.Number)
		})
	}
}

func TestAPasswordInAReferenceIsRefusedAndNotShown(t *testing.T) {
	const reference = "me:hunter2@localhost:1/widget:1"
	document := func(spec string) option {
		return withStdin("apiVersion: psm/v1\nkind: Bundle\nmetadata: {name: w}\nspec:\n  " + spec)
	}
	for name, i := range map[string]invocation{
		"--bundle":             command("render --bundle oci://" + reference),
		"without a scheme":     command("render --bundle " + reference),
		"start":                command("start --bundle oci://" + reference),
		"--manifests":          command("render --manifests oci://" + reference),
		"the package server":   command("render", withImage(reference)),
		"a document":           command("render --manifests -", document("source: oci://"+reference)),
		"one without a scheme": command("render --manifests -", document("source: "+reference)),
		"a container":          command("render --manifests -", withStdin(fixture.YAML(fixture.New(fixture.WithImage(reference))))),
	} {
		t.Run(name, func(t *testing.T) {
			code, stdout, stderr := i.run(t)
			assert.Equal(t, 1, code)
			assert.Contains(t, stderr, "has a user name or password")
			assert.NotContains(t, stdout+stderr, "hunter2")
		})
	}
}
