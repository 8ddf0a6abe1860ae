package printer

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/preview"
	"github.com/psm-project/psm/pkg/internal/report"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/test/fixture"
)

var update = flag.Bool("update", false, "write the golden files")

var noon = time.Date(2026, 1, 2, 12, 0, 0, 0, time.UTC)

const container = "spec.install.spec.deployments[widget].spec.template.spec.containers[manager]."

type option func(*report.Entry)

func named(namespace, name string) option {
	return func(e *report.Entry) { e.Namespace, e.Name, e.Component = namespace, name, desired.Stem(name) }
}

func stale() option { return func(e *report.Entry) { e.Stale, e.Owner.Instance = true, "old" } }

func withCondition(conditionType string, v health.Condition) option {
	return func(e *report.Entry) {
		at := slices.IndexFunc(e.Conditions, func(c metav1.Condition) bool { return c.Type == conditionType })
		e.Conditions[at] = metav1.Condition{Type: conditionType, Status: v.Status, Reason: string(v.Reason), Message: v.Message}
	}
}

func withCause(message string) option {
	return withCondition(health.Available, health.No(health.ContainerWaiting, message))
}

func withRepair(object string, paths ...string) option {
	return func(e *report.Entry) { e.AddRepair(metav1.NewTime(noon), object, "kubectl-edit", paths) }
}

func entry(options ...option) report.Entry {
	e := report.Entry{Owner: desired.Owner{Namespace: "olm", Instance: "default"}, Row: state.Row{Namespace: "olm", Component: "widget"}}
	e.CSVStatus = state.CSVStatus{
		Name: "widget.v1.0.0", Version: "1.0.0", Phase: "Succeeded", Source: "/manifests/widget.yaml", Revision: "0123456789abcdef01234567",
		Conditions: []metav1.Condition{
			{Type: health.InSync, Status: "True", Reason: "AsExpected"}, {Type: health.Paused, Status: "False", Reason: "NotPaused"},
			{Type: health.Available, Status: "True", Reason: "AsExpected"}, {Type: health.Progressing, Status: "False", Reason: "AsExpected"},
			{Type: health.Degraded, Status: "False", Reason: "AsExpected"},
		},
	}
	for _, option := range options {
		option(&e)
	}
	return e
}

func fleet(namespace string) *report.Report {
	return &report.Report{Namespace: namespace, Entries: []report.Entry{
		entry(withRepair("", container+"image", container+"env[LEVEL].value", "spec.version"), withRepair("ClusterRole widget-reader", "rules")),
		entry(named("team", "gadget.v1.0.0"),
			withCause("pod gadget-7d9: container manager is in ImagePullBackOff: Back-off pulling image registry.example/gadget:1")),
		entry(named("team", "gizmo.v1.0.0"), stale()),
	}}
}

func rolledBackRecord() state.Record {
	record := state.Record{InForce: 1, History: []state.Revision{
		{
			Number: 2, Version: "2.0.0", Digest: "fedcba9876543210fedcba98", Source: "/manifests/widget.yaml", Time: metav1.NewTime(noon),
			Outcome: state.Failed, Cause: "it was not good within 10m0s: ImagePullBackOff",
			SignedBy: "release.pub", ApprovedBy: "ada", NewRights: []string{"get secrets in all namespaces", "list pods in namespace team"},
		},
		{
			Number: 1, Version: "1.0.0", Digest: "0123456789abcdef01234567", Source: "/manifests/widget.yaml", Time: metav1.NewTime(noon.Add(-time.Hour)),
			Outcome: state.Good,
		},
	}}
	for _, name := range []string{"a", "b", "c", "d", "e", "f"} {
		record.Inventory = append(record.Inventory, state.Item{Ref: desired.Ref{Kind: "ClusterRole", Name: "widget-" + name}})
	}
	record.Inventory = append(record.Inventory, state.Item{Ref: desired.Ref{Kind: "Service", Name: "widget-metrics"}})
	return record
}

func troubled() report.Description {
	e := entry(withRepair("", container+"image"), withCause("pod widget-7d9: container manager is in CrashLoopBackOff"),
		withCondition(health.InSync, health.No(health.RolledBack, "rolled back to revision 1")),
		withCondition(health.Paused, health.Yes(health.PauseRequested, "paused by ada until 2026-01-02T13:00:00Z: incident 4711")),
		withCondition(health.Degraded, health.Yes(health.ContainerWaiting, "for more than 5m")))
	e.Offered = "fedcba9876543210fedcba98"
	return report.Description{
		Entry: e, Record: rolledBackRecord(),
		Pods: []corev1.Pod{{
			ObjectMeta: metav1.ObjectMeta{Name: "widget-7d9", CreationTimestamp: metav1.NewTime(noon.Add(-time.Hour))},
			Spec:       corev1.PodSpec{NodeName: "node-1", Containers: make([]corev1.Container, 1)},
			Status: corev1.PodStatus{Phase: corev1.PodRunning, ContainerStatuses: []corev1.ContainerStatus{
				{RestartCount: 7, State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}},
			}},
		}},
		Events: []corev1.Event{{
			InvolvedObject: corev1.ObjectReference{Name: "widget-7d9"}, Type: "Warning", Reason: "BackOff", Message: "Back-off restarting failed container",
			LastTimestamp: metav1.NewTime(noon.Add(-time.Minute)),
		}},
	}
}

func diffOf(t *testing.T, p preview.Preview, options ...func(*preview.Difference)) string {
	p.CSV = desired.Key{Namespace: "olm", Name: "widget.v2.0.0"}
	for _, option := range options {
		d := preview.Difference{
			Ref: desired.Ref{Group: kube.CSVKind.Group, Version: kube.CSVKind.Version, Kind: kube.CSVKind.Kind, Namespace: "olm", Name: p.CSV.Name},
			Report: drift.Report{
				Before: drift.Document{"spec": map[string]any{"displayName": "Widget", "version": "1.0.0"}},
				After:  drift.Document{"spec": map[string]any{"displayName": "Widget", "version": "2.0.0"}},
			},
		}
		option(&d)
		if d.IsCSV() {
			d.Replaces = p.Replaces
		}
		p.Differences = append(p.Differences, d)
	}
	diff, err := Diff(&p)
	require.NoError(t, err)
	return diff
}

func changedBy(writer string, count int) func(*preview.Difference) {
	return func(d *preview.Difference) {
		for i := range count {
			d.Changes = append(d.Changes, drift.Change{Path: fmt.Sprintf("spec.field%d", i), Writer: writer, Time: noon})
		}
	}
}

func missingRole() func(*preview.Difference) {
	return func(d *preview.Difference) {
		d.Ref, d.Missing, d.Report = desired.Ref{Kind: "ClusterRole", Name: "reader"}, true, drift.Report{After: drift.Document{"rules": []any{}}}
	}
}

func TestGolden(t *testing.T) {
	forbidden := errors.New("forbidden")
	upgrade := preview.Preview{Replaces: "widget.v1.0.0", Rolls: []string{"widget"}, Refusal: "the CRD drops the stored version v1"}
	upgrade.Removals = []preview.Removal{
		{Ref: desired.Ref{Kind: "Service", Namespace: "olm", Name: "old"}},
		{Ref: desired.Ref{Kind: "CustomResourceDefinition", Name: "things.example.com"}, Kept: "deleting a CRD deletes its custom resources"},
		{Ref: desired.Ref{Kind: "ClusterRole", Name: "widget-pods"}, Lifted: true},
	}
	upgrade.Rights = []string{"get secrets in all namespaces"}
	first := preview.Preview{IsFirstInstall: true}
	for i := range listedRights + 2 {
		first.Rights = append(first.Rights, fmt.Sprintf("get secrets in namespace team-%d", i))
	}
	for name, output := range map[string]string{
		"status":                Status(fleet("olm"), StatusOptions{Width: 80}),
		"status-wide":           Status(fleet("olm"), StatusOptions{Wide: true}),
		"status-all-no-headers": Status(fleet(""), StatusOptions{RowsOnly: true}),
		"status-names":          Names(fleet("olm")),
		"history":               History(rolledBackRecord(), 0),
		"describe":              Description(troubled(), noon, 100),
		"describe-stale":        Description(report.Description{Entry: entry(stale()), PodsErr: forbidden}, noon, 0),
		"diff-drift":            diffOf(t, preview.Preview{}, changedBy("kubectl-edit", 10)),
		"diff-install":          diffOf(t, first),
		"diff-upgrade":          diffOf(t, upgrade, missingRole(), changedBy(preview.PendingWriter, 1)),
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join("testdata", name+".golden")
			if *update {
				require.NoError(t, fixture.WriteFile(path, output))
			}
			golden, err := os.ReadFile(path)
			require.NoError(t, err)
			assert.Equal(t, string(golden), output, "if the change is meant, run this test with -update")
		})
	}
}

func TestStatusFitsATerminal(t *testing.T) {
	for name, c := range map[string]struct {
		entry report.Entry
		has   string
	}{
		"a long name":        {entry(named("olm", strings.Repeat("x", 240)+".v1.2.3"), withCause("a")), "x.v1.2.3  1.0.0"},
		"a long cause":       {entry(withCause(strings.Repeat("größer ", 90))), "größer\n    größer"},
		"control characters": {entry(withCause("a\x1b[2J\rb\u009b")), "[2J"},
	} {
		t.Run(name, func(t *testing.T) {
			out := Status(&report.Report{Namespace: "olm", Entries: []report.Entry{c.entry}}, StatusOptions{Width: 80})
			assert.Contains(t, out, c.has)
			for line := range strings.SplitSeq(out, "\n") {
				assert.LessOrEqual(t, utf8.RuneCountInString(line), 80, line)
				assert.NotRegexp(t, `\p{Cc}`, line)
			}
		})
	}
}

func TestFoldPaths(t *testing.T) {
	for want, paths := range map[string][]string{
		"":                                      nil,
		"spec.version, spec.replaces":           {"spec.version", "spec.replaces"},
		container + "{image, args}, and 3 more": {container + "image", container + "args", "and 3 more"},
		"spec.webhookdefinitions.{a[x.y], a[x.z]}": {"spec.webhookdefinitions.a[x.y]", "spec.webhookdefinitions.a[x.z]"},
	} {
		assert.Equal(t, want, foldPaths(paths))
	}
}

func TestProgress(t *testing.T) {
	for name, c := range map[string]struct {
		width int
		want  string
	}{
		"a log has each line once": {0, "Waiting: a\nWaiting: b\nstep\nWaiting: c\n"},
		"a terminal is redrawn": {
			80, "Waiting: a\nWaiting: b\n\x1b[2A\x1b[Jstep\nWaiting: a\nWaiting: b\n\x1b[2A\x1b[JWaiting: a\nWaiting: c\n\x1b[2A\x1b[J",
		},
	} {
		t.Run(name, func(t *testing.T) {
			var out strings.Builder
			p := &Progress{Out: &out, Width: c.width}
			p.Show([]string{"a", "b"})
			p.Show([]string{"a", "b"})
			p.Step("step")
			p.Show([]string{"a", "c"})
			p.Show(nil)
			assert.Equal(t, c.want, out.String())
		})
	}
}

func TestColour(t *testing.T) {
	assert.Equal(t, " a\n\x1b[31m-b\x1b[0m\n\x1b[32m+c\x1b[0m\n", Colour(" a\n-b\n+c\n"))
}
