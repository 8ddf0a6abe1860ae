package install

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

func promtool(t *testing.T, stdin string, args ...string) {
	t.Helper()
	path, err := harness.Promtool()
	require.NoError(t, err)
	cmd := exec.Command(path, args...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	assert.NoError(t, err, string(out))
}

func rulesIn(t *testing.T, objects []object) string {
	for _, o := range objects {
		if o.GetKind() == "PrometheusRule" {
			rules, err := yaml.Marshal(o.Object["spec"])
			require.NoError(t, err)
			return string(rules)
		}
	}
	require.FailNow(t, "there is no PrometheusRule")
	return ""
}

func TestAlerts(t *testing.T) {
	rules := rulesIn(t, kustomize(t, "monitoring"))
	assert.Equal(t, rules, rulesIn(t, payload(t, "1", selfManaged, capability)))

	dir, cases := t.TempDir(), read(t, "testdata/alerts.yaml")
	require.NoError(t, fixture.WriteFile(filepath.Join(dir, "rules.yaml"), rules))
	require.NoError(t, fixture.WriteFile(filepath.Join(dir, "cases.yaml"), cases))
	promtool(t, "", "test", "rules", filepath.Join(dir, "cases.yaml"))

	runbook := read(t, filepath.Join(fixture.Root(), "docs", "alerts.md"))
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(rules, -1) {
		assert.Contains(t, cases, "alertname: "+alert[1])
		assert.Contains(t, runbook, "\n## "+alert[1]+"\n")
	}
}
