package prune

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/test/fixture"
)

var now = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)

type option func(*metav1.ObjectMeta)

func withLabel(key, value string) option { return func(m *metav1.ObjectMeta) { m.Labels[key] = value } }
func withoutLabel(key string) option     { return func(m *metav1.ObjectMeta) { delete(m.Labels, key) } }
func terminating(m *metav1.ObjectMeta)   { m.DeletionTimestamp = &metav1.Time{} }

func withAge(age time.Duration) option {
	return func(m *metav1.ObjectMeta) { m.CreationTimestamp.Time = now.Add(-age) }
}

func newMeta(options ...option) *metav1.ObjectMeta {
	m := &metav1.ObjectMeta{Labels: map[string]string{LabelOwner: "gone", LabelOwnerNamespace: "ns", LabelOwnerKind: "ClusterServiceVersion"}}
	for _, o := range options {
		o(m)
	}
	return m
}

func planned(m *metav1.ObjectMeta, absences Absences) bool {
	o := ObjectOf("ClusterRole", m)
	return o != nil && len(Plan([]*Object{o}, absences, now, time.Minute)) == 1
}

func TestPlan(t *testing.T) {
	absences := Absences{
		{Namespace: "ns", Name: "gone"}: now.Add(-time.Minute), {Namespace: "ns", Name: "just-gone"}: now.Add(-59 * time.Second),
		{Namespace: "kube-system", Name: "gone"}: {}, {Name: "gone"}: {},
	}
	tests := map[string]struct {
		options []option
		want    bool
	}{
		"an orphan":                 {want: true},
		"a living owner":            {options: []option{withLabel(LabelOwner, "alive")}},
		"a namesake elsewhere":      {options: []option{withLabel(LabelOwnerNamespace, "other")}},
		"within the grace period":   {options: []option{withLabel(LabelOwner, "just-gone")}},
		"younger than its absence":  {options: []option{withAge(time.Second)}},
		"another kind of owner":     {options: []option{withLabel(LabelOwnerKind, "OperatorGroup")}},
		"no kind":                   {options: []option{withoutLabel(LabelOwnerKind)}},
		"no namespace":              {options: []option{withoutLabel(LabelOwnerNamespace)}},
		"an owner in kube-system":   {options: []option{withLabel(LabelOwnerNamespace, "kube-system")}},
		"already on its way to go ": {options: []option{terminating}},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) { assert.Equal(t, tc.want, planned(newMeta(tc.options...), absences)) })
	}
}

func TestNoPlanHoldsAnObjectWhoseOwnerIsAliveOrUnknown(t *testing.T) {
	deleted := 0
	fixture.Property(t, func(t *rapid.T) {
		names, namespaces := []string{"a", "b", ""}, []string{"x", "y", "", "kube-system"}
		states, absences := map[types.NamespacedName]string{}, Absences{}
		for _, name := range names {
			for _, namespace := range namespaces {
				owner := types.NamespacedName{Namespace: namespace, Name: name}
				if states[owner] = rapid.SampledFrom([]string{"gone", "alive", "unknown"}).Draw(t, "state"); states[owner] == "gone" {
					absences[owner] = now.Add(-time.Duration(rapid.IntRange(0, 3).Draw(t, "minutes")) * time.Minute)
				}
			}
		}
		for owner, state := range states {
			for _, kind := range []string{"ClusterServiceVersion", "OperatorGroup", ""} {
				m := newMeta(withLabel(LabelOwner, owner.Name), withLabel(LabelOwnerNamespace, owner.Namespace), withLabel(LabelOwnerKind, kind))
				if planned(m, absences) {
					deleted++
					require.Equal(t, "gone", state)
					require.Equal(t, "ClusterServiceVersion", kind)
					require.GreaterOrEqual(t, now.Sub(absences[owner]), time.Minute)
					require.NotEmpty(t, owner.Name)
					require.Contains(t, []string{"x", "y"}, owner.Namespace)
				}
			}
		}
	})
	assert.Positive(t, deleted, "the property was never put to the test")
}

func TestReprieve(t *testing.T) {
	pruning := Policy{Prune: true, Grace: time.Minute}
	assert.Equal(t, Retirement{Due: now.Add(time.Minute)}, DeletionCandidate{}.Decide(pruning, now))
	assert.Equal(t, Retirement{Due: now}, DeletionCandidate{Since: now.Add(-time.Minute)}.Decide(pruning, now))
	tests := map[string]struct {
		candidate DeletionCandidate
		policy    Policy
	}{
		"--prune":         {DeletionCandidate{}, Policy{}},
		"--observe":       {DeletionCandidate{}, Policy{Prune: true, Observe: true}},
		"embedded":        {DeletionCandidate{Permanent: true}, pruning},
		"paused":          {DeletionCandidate{Paused: true}, pruning},
		"successor":       {DeletionCandidate{BeingReplaced: true}, pruning},
		"being deleted":   {DeletionCandidate{Terminating: true}, pruning},
		"kube-system":     {DeletionCandidate{Namespace: "kube-system"}, pruning},
		"taken its place": {DeletionCandidate{OnlyVersion: true}, pruning},
		"d is empty":      {DeletionCandidate{SourcesIncomplete: "d is empty"}, pruning},
	}
	for mention, tc := range tests {
		assert.Contains(t, tc.candidate.Decide(tc.policy, now).KeepReason, mention)
	}
}

func TestItem(t *testing.T) {
	type options = []func(*Item)
	appliedBy := func(managers ...string) func(*Item) { return func(i *Item) { i.Managers = managers } }
	found := func(i *Item) { i.Owned = false }
	crd := func(i *Item) { i.Phase = desired.PhaseCRDs }
	group := func(i *Item) { i.Phase = desired.PhaseOperatorGroup }
	for name, tc := range map[string]struct {
		options options
		crds    CRDPolicy
		want    Fate
	}{
		"its own":                    {want: Delete},
		"another's":                  {options: options{appliedBy("other")}, want: Leave},
		"nobody's":                   {options: options{appliedBy()}, want: Leave},
		"shared":                     {options: options{appliedBy("own", "other")}, want: Release},
		"found":                      {options: options{found}, want: Release},
		"a CRD":                      {options: options{crd}, want: Retain},
		"a CRD, with --crds":         {options: options{crd}, crds: DeleteCRDs, want: Delete},
		"a shared CRD, with --crds":  {options: options{crd, appliedBy("other", "own")}, crds: DeleteCRDs, want: Release},
		"a CRD that a CSV needs":     {options: options{crd, func(i *Item) { i.NeededBy = "team/gadget" }}, crds: DeleteCRDs, want: Release},
		"a group that a CSV needs":   {options: options{group, func(i *Item) { i.OtherCSVs = 1 }}, want: Release},
		"a group that a bundle left": {options: options{group, appliedBy()}, want: Delete},
		"someone else's group":       {options: options{group, appliedBy(), found}, want: Leave},
	} {
		item := Item{Phase: desired.PhaseOthers, Manager: "own", Managers: []string{"own"}, Owned: true}
		for _, option := range tc.options {
			option(&item)
		}
		fate, why := item.Decide(tc.crds)
		assert.Equal(t, tc.want, fate, name)
		assert.Equal(t, fate == Delete, why == "", name)
	}
}
