package apply_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/prune"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

// object is one of a bundle's, as the component "widget" applies it.
type object struct {
	*world
	apply.ObjectTarget
	memory apply.ObjectMemory
	stored *unstructured.Unstructured
}

func (w *world) object(kind string, options ...fixture.BundleOption) *object {
	o := &object{world: w, ObjectTarget: apply.ObjectTarget{Manager: drift.ManagerOf(w.Key("widget").String()), Label: apply.Owned}}
	o.CRD.Revision = w.Bundle(options...)
	for _, candidate := range o.CRD.Revision.Objects() {
		if candidate.Kind == kind {
			o.Object = candidate
		}
	}
	o.stored = kube.Unstructured(o.GroupVersionKind(), o.Ref.Key())
	w.objects.Cache.Track(w.Key(kind), []desired.Ref{o.Ref})
	harness.Until(w, func() bool { return w.objects.Cache.State(o.Ref).Usable() }, "the %ss are not read", kind)
	return o
}

// difference waits for the cache, and then compares as the controller does.
func (o *object) difference() *apply.ObjectDifference {
	harness.Until(o, func() bool {
		cached := o.objects.Cache.Get(o.Ref)
		if !o.Exists(o.stored) || o.stored.GetLabels()[component.LabelManaged] == "" {
			return cached == nil
		}
		return cached != nil && cached.ResourceVersion == o.stored.GetResourceVersion()
	}, "the cache does not get %s", o.Ref)
	d, settled := o.objects.CompareCached(o.ObjectTarget, &o.memory)
	if !settled {
		var err error
		d, err = o.objects.Compare(o.Context(), o.ObjectTarget, &o.memory)
		require.NoError(o, err)
	}
	return d
}

func (o *object) apply() *apply.ObjectDifference {
	d := o.difference()
	require.NotNil(o, d)
	require.NoError(o, o.objects.Apply(o.Context(), o.ObjectTarget, d, &o.memory))
	return d
}

func (o *object) edit(patch string) { o.Patch(o.stored, "%s", patch) }

func (o *object) awaitEstablished() {
	harness.Until(o, func() bool {
		why, err := o.objects.Unestablished(o.Context(), o.Ref)
		return why == "" && err == nil
	}, "the CRD is not established")
}

// "c2VzYW1l" is "sesame".
var withSecret = fixture.WithManifest("secret", "{apiVersion: v1, kind: Secret, metadata: {name: s}, data: {token: c2VzYW1l}}")

func TestRequestsOfAnObjectsRepair(t *testing.T) {
	for name, test := range map[string]struct{ kind, patch, path string }{
		"a changed value": {"ConfigMap", `{"data": {"version": "edited"}}`, "data.version"},
		"a removed value": {"Secret", `{"data": null}`, "data.token"},
		"an added rule": {
			"Role", `{"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}, {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]}`,
			"rules",
		},
		"an added subject": {"RoleBinding", `{"subjects": [{"kind": "User", "name": "other"}]}`, "subjects"},
		"a changed port":   {"Service", `{"spec": {"ports": [{"name": "other", "port": 8443}]}}`, "spec.ports"},
		"a removed label":  {"ConfigMap", `{"metadata": {"labels": null}}`, ""},
	} {
		t.Run(name, func(t *testing.T) {
			o := newWorld(t).object(test.kind, withSecret)
			assert.False(t, o.apply().Known)
			o.edit(`{"metadata": {"annotations": {"foreign": "kept"}}}`)
			assert.Equal(t, []string{"GET", "PATCHAll"}, o.requests(func() { assert.Nil(t, o.difference()) }), "only the values show that nothing else changed")
			assert.Empty(t, o.requests(func() { assert.Nil(t, o.difference()) }))

			o.edit(test.patch)
			var d *apply.ObjectDifference
			want := []string{"PATCH"}
			if o.Phase == desired.PhaseCRDs {
				want = []string{"GET", "PATCHAll", "PATCH"} // only the live schema shows whether the repair would erase users' values
			}
			assert.Equal(t, want, o.requests(func() { d = o.apply() }))
			assert.True(t, d.Known)
			if test.path != "" {
				assert.Contains(t, strings.Join(d.Report.Paths(), " "), test.path)
			}
			o.memory = apply.ObjectMemory{}
			assert.Nil(t, o.difference(), "a new process finds it in sync")
			assert.Equal(t, "kept", o.stored.GetAnnotations()["foreign"])
		})
	}
}

// A repair that did not read the CRD could remove a field that has come into use.
func TestRepairOfACRDReadsItAndMakesADryRun(t *testing.T) {
	o := newWorld(t).object("CustomResourceDefinition")
	assert.False(t, o.apply().Known)
	o.awaitEstablished()
	o.edit(`{"metadata": {"annotations": {"foreign": "kept"}}}`)
	assert.Empty(t, o.requests(func() { assert.Nil(t, o.difference()) }))

	o.edit(`{"spec": {"versions": [{"name": "v1", "served": false, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}]}}`)
	var d *apply.ObjectDifference
	assert.Equal(t, []string{"GET", "PATCHAll", "PATCH"}, o.requests(func() { d = o.apply() }))
	assert.True(t, d.Known)
	assert.Contains(t, strings.Join(d.Report.Paths(), " "), "spec.versions")
	o.memory = apply.ObjectMemory{}
	assert.Nil(t, o.difference(), "a new process finds it in sync")
	assert.Equal(t, "kept", o.stored.GetAnnotations()["foreign"])
}

func TestIgnoredFieldKeepsItsLiveValue(t *testing.T) {
	o := newWorld(t).object("ConfigMap", func(b *fixture.Bundle) { b.Settings.Data["other"] = "wanted" })
	o.Ignore = []drift.Pointer{{"data", "version"}}
	o.apply()
	o.edit(`{"data": {"version": "edited"}}`)
	assert.Nil(t, o.difference())
	o.edit(`{"data": {"other": "edited"}}`)
	assert.Equal(t, []string{"data.other"}, o.apply().Report.Paths())
	assert.Nil(t, o.difference())
	assert.Equal(t, map[string]any{"version": "edited", "other": "wanted"}, o.stored.Object["data"])
}

func TestAnyTextIsAppliedAsItIs(t *testing.T) {
	const value = "😀 \u0085 \u2028 \ufeff <&>"
	o := newWorld(t).object("ConfigMap", fixture.WithManifest("settings", `{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {a: `+
		strconv.QuoteToASCII(value)+`}}`))
	o.apply()
	assert.Nil(t, o.difference())
	assert.Equal(t, map[string]any{"a": value}, o.stored.Object["data"])
}

func TestSecretValuesAreHidden(t *testing.T) {
	o := newWorld(t).object("Secret", withSecret)
	o.Exact = true
	o.apply()
	o.edit(`{"data": {"token": "ZWRpdGVk"}}`)
	report := o.apply().Report
	assert.Equal(t, []string{"data.token"}, report.Paths())
	assert.NotRegexp(t, "c2VzYW1l|ZWRpdGVk", fmt.Sprint(*report))

	// The server quotes the invalid name, as a webhook might quote the value.
	o = o.object("Secret", fixture.WithManifest("secret", "{apiVersion: v1, kind: Secret, metadata: {name: s}, data: {token: c2VzYW1l, sesame!: eA==}}"))
	err := o.objects.Try(t.Context(), o.ObjectTarget)
	require.True(t, apierrors.IsInvalid(err), "%v", err)
	assert.NotContains(t, err.Error(), "sesame")
}

func TestNamespaceGetsOneOperatorGroup(t *testing.T) {
	o := newWorld(t).object("OperatorGroup")
	require.NoError(t, o.objects.CreateGroup(t.Context(), o.ObjectTarget))
	require.ErrorIs(t, o.objects.CreateGroup(t.Context(), o.ObjectTarget), apply.ErrStale)
	own, err := apply.TargetsOf(o.Object)
	require.NoError(t, err)
	for _, targets := range [][]string{{"a", "b"}, own} {
		o.edit(`{"spec": {"selector": {"matchLabels": {"a": "b"}}}}`)
		require.NoError(t, o.objects.SetTargets(t.Context(), o.Ref, targets))
		o.Exists(o.stored)
		assert.Equal(t, targets, observe.OperatorGroupOf(o.stored).Targets)
	}
}

func TestEnsureNamespace(t *testing.T) {
	w := newWorld(t)
	for _, want := range []bool{true, false} {
		created, err := apply.EnsureNamespace(t.Context(), w.Client, w.Namespace+"-new")
		require.NoError(t, err)
		assert.Equal(t, want, created)
	}
}

func TestRemover(t *testing.T) {
	shared := func(o *object) {
		other := o.ObjectTarget
		other.Manager = drift.ManagerOf("other/gadget")
		require.NoError(o, o.objects.Apply(o.Context(), other, &apply.ObjectDifference{}, &apply.ObjectMemory{}))
	}
	for name, test := range map[string]struct {
		kind    string
		prepare func(*object)
		found   bool
		fate    prune.Fate
		why     string
		// label and managers are what is left of psm's marks.
		label    string
		managers int
	}{
		"its own":        {kind: "ConfigMap", fate: prune.Delete},
		"gone":           {kind: "ConfigMap", prepare: func(o *object) { o.Delete(o.stored) }, fate: prune.Leave},
		"found":          {kind: "ConfigMap", found: true, fate: prune.Release, why: "did not create it"},
		"shared":         {kind: "ConfigMap", prepare: shared, fate: prune.Release, why: "gadget needs it", label: apply.Owned, managers: 1},
		"a CRD":          {kind: "CustomResourceDefinition", fate: prune.Retain, why: "custom resources left: 0", prepare: (*object).awaitEstablished},
		"a group in use": {kind: "OperatorGroup", prepare: func(o *object) { o.CreateCSV() }, fate: prune.Release, why: "1 other CSVs", label: apply.Owned},
		"a group with only a copy": {
			kind: "OperatorGroup", prepare: func(o *object) { o.CreateCSV(fixture.WithLabel(v1alpha1.CopiedLabelKey, "other")) }, fate: prune.Delete,
		},
	} {
		t.Run(name, func(t *testing.T) {
			o := newWorld(t).object(test.kind)
			o.apply()
			if test.prepare != nil {
				test.prepare(o)
			}
			remover := apply.Remover{Client: o.Client, Record: state.Record{Namespace: o.world.Namespace, Name: "widget"}}
			removal, err := remover.Plan(t.Context(), state.Item{Ref: o.Ref, Phase: o.Phase, Found: test.found})
			require.NoError(t, err)
			assert.Equal(t, test.fate, removal.Fate)
			assert.Contains(t, removal.Why, test.why)
			require.NoError(t, remover.Carry(t.Context(), removal))
			require.Equal(t, test.why != "", o.Exists(o.stored))
			if test.why != "" {
				assert.Equal(t, test.label, o.stored.GetLabels()[component.LabelManaged])
				assert.Equal(t, test.fate == prune.Retain, o.stored.GetLabels()[apply.LabelRetained] == "widget")
				assert.Len(t, drift.Components(o.stored.GetManagedFields()), test.managers)
			}
		})
	}
}

func TestObjectThatChangedSinceThePlanStays(t *testing.T) {
	o := newWorld(t).object("ConfigMap")
	o.apply()
	remover := apply.Remover{Client: o.Client, Record: state.Record{Namespace: o.world.Namespace, Name: "widget"}}
	removal, err := remover.Plan(t.Context(), state.Item{Ref: o.Ref, Phase: o.Phase})
	require.NoError(t, err)
	o.edit(`{"data": {"a": "b"}}`)
	require.ErrorIs(t, remover.Carry(t.Context(), removal), apply.ErrStale)
	assert.True(t, o.Exists(o.stored))
}
