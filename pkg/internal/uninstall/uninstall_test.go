package uninstall_test

import (
	"context"
	"net/http"
	"sync"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/dependency"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/kube/kubetest"
	"github.com/psm-project/psm/pkg/internal/prune"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/store"
	"github.com/psm-project/psm/pkg/internal/uninstall"
	"github.com/psm-project/psm/pkg/internal/wiring"
	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

func TestMain(m *testing.M) { kubetest.Main(m, harness.OLM) }

// install has an instance install the revision and stop.
func install(w *kubetest.World, owner desired.Owner, revision *desired.Revision) {
	ctx, stop := context.WithCancel(w.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() {
		assert.NoError(w, wiring.Run(ctx, w.Client, wiring.Config{
			Owner: owner, Manifests: kubetest.Manifests(revision), Metrics: prometheus.NewRegistry(), Resolver: &dependency.Resolver{},
		}))
	})
	harness.Until(w, func() bool { return w.CSV(revision.CSV.Name) != nil }, "the CSV is not created")
}

func records(w *kubetest.World, owner desired.Owner) []state.Record {
	instances, problems, err := store.ReadInstances(w.Context(), w.Client, owner)
	require.NoError(w, err)
	require.Empty(w, problems)
	return instances[0].Records
}

type option func(*kubetest.World, *uninstall.Uninstaller)

func dryRun(_ *kubetest.World, u *uninstall.Uninstaller) { u.DryRun = true }

func withCRDs(_ *kubetest.World, u *uninstall.Uninstaller) { u.CRDs = prune.DeleteCRDs }

func takenOver(w *kubetest.World, u *uninstall.Uninstaller) {
	w.Patch(w.Ref(u.Record.CSVs[0].Name), `{"metadata": {"labels": {"psm.instance": "other"}}}`)
}

func succeededByAStranger(w *kubetest.World, u *uninstall.Uninstaller) {
	w.CreateCSV(fixture.WithName("stranger.v2"), fixture.WithReplaces(u.Record.CSVs[0].Name))
}

// describedBy has a CSV that is not psm's list the bundle's CRD.
func describedBy(describe func(*fixture.CSV, []v1alpha1.CRDDescription), options ...fixture.Option) option {
	return func(w *kubetest.World, _ *uninstall.Uninstaller) {
		crds := fixture.NewBundle(w.Namespace).CSV.Spec.CustomResourceDefinitions.Owned
		w.CreateCSV(append([]fixture.Option{fixture.WithName("stranger-of-" + w.Namespace), func(csv *fixture.CSV) { describe(csv, crds) }}, options...)...)
	}
}

func owning(csv *fixture.CSV, crds []v1alpha1.CRDDescription) {
	csv.Spec.CustomResourceDefinitions.Owned = crds
}

func requiring(csv *fixture.CSV, crds []v1alpha1.CRDDescription) {
	csv.Spec.CustomResourceDefinitions.Required = crds
}

func TestRun(t *testing.T) {
	const crd, csv = "CustomResourceDefinition", "ClusterServiceVersion"
	elsewhere, copied := fixture.WithNamespace(metav1.NamespaceDefault), fixture.WithLabel(v1alpha1.CopiedLabelKey, "elsewhere")
	for name, tc := range map[string]struct {
		options []option
		// first is the kind that goes first, and left has those that stay, unless all do.
		first, fails string
		left         []string
		allLeft      bool
	}{
		"the CSV goes first, and the CRD stays": {first: csv, left: []string{crd}},
		"the CRDs go before their operator":     {options: []option{withCRDs}, first: crd},
		"a CRD that another CSV owns":           {options: []option{withCRDs, describedBy(owning, elsewhere)}, first: crd, left: []string{crd}},
		"a CRD that another CSV requires":       {options: []option{withCRDs, describedBy(requiring, elsewhere)}, first: crd, left: []string{crd}},
		"a CRD that only a copy owns":           {options: []option{withCRDs, describedBy(owning, copied)}, first: crd},
		"a dry run":                             {options: []option{dryRun}, first: csv, allLeft: true},
		"a stranger's successor":                {options: []option{succeededByAStranger}, fails: "may need its objects", allLeft: true},
		"another instance's CSV":                {options: []option{takenOver}, fails: "belongs to psm instance", allLeft: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := kubetest.New(t)
			owner := desired.Owner{Namespace: w.Namespace, Instance: desired.ApplyInstance}
			install(w, owner, w.Bundle())
			var reported []string
			u := &uninstall.Uninstaller{Client: w.Client, Timeout: harness.Patience}
			u.Report = func(object desired.Ref, _ string) { reported = append(reported, object.Kind) }
			u.Include(owner, records(w, owner)[0])
			for _, option := range tc.options {
				option(w, u)
			}
			if err := u.Run(t.Context()); tc.fails != "" {
				require.ErrorContains(t, err, tc.fails)
			} else {
				require.NoError(t, err)
				assert.Equal(t, tc.first, reported[0])
			}
			var left, all []string
			for _, item := range u.Record.Inventory {
				if all = append(all, item.Kind); w.Exists(kube.Metadata(item.GroupVersionKind(), item.Key())) {
					left = append(left, item.Kind)
				}
			}
			if tc.allLeft {
				tc.left = all
			}
			assert.Equal(t, tc.left, left)
			assert.Equal(t, tc.allLeft, len(records(w, owner)) == 1)
		})
	}
}

// installed returns the Uninstaller of a bundle that has just been installed.
func installed(w *kubetest.World) *uninstall.Uninstaller {
	owner := desired.Owner{Namespace: w.Namespace, Instance: desired.ApplyInstance}
	install(w, owner, w.Bundle())
	u := &uninstall.Uninstaller{Client: w.Client, Timeout: harness.Patience, Report: func(desired.Ref, string) {}}
	u.Include(owner, records(w, owner)[0])
	return u
}

func TestACRDIsRetainedUntilTheNextInstall(t *testing.T) {
	t.Parallel()
	w := kubetest.New(t)
	retained := func(name string) []string {
		names, err := uninstall.RetainedCRDs(t.Context(), w.Client, name)
		require.NoError(t, err)
		return names
	}
	u := installed(w)
	require.NoError(t, u.Run(t.Context()))
	assert.Equal(t, []string{fixture.NewBundle(w.Namespace).CRD.GetName()}, retained(u.Record.Name))
	assert.Empty(t, retained("another"))
	installed(w)
	assert.Empty(t, retained(u.Record.Name))
}

func TestTheRecordGoesDespiteAConflict(t *testing.T) {
	for name, change := range map[string]func(*state.Record){
		"in its ConfigMap": func(*state.Record) {},
		"in the record":    func(record *state.Record) { record.Refusal = "changed" },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := kubetest.New(t)
			u := installed(w)
			record := records(w, u.Owners[0])[0]
			change(&record)
			shard, err := state.RecordShard(u.Owners[0], state.ShardOf(record.Key()), []state.Record{record})
			require.NoError(t, err)
			shard.Annotations = map[string]string{"example.com/backup": "done"}
			interfere := sync.OnceFunc(func() { assert.NoError(t, w.Cluster.Update(t.Context(), shard)) })
			w.Proxy.Inject(func(_ context.Context, r harness.Request) int {
				if r.Writes() && r.Of(shard.Name) {
					interfere()
				}
				return 0
			})
			require.NoError(t, u.Run(t.Context()))
			assert.NotEmpty(t, w.Proxy.Requests(func(r harness.Request) bool { return r.Of(shard.Name) && r.Status == http.StatusConflict }))
			assert.Empty(t, records(w, u.Owners[0]))
		})
	}
}
