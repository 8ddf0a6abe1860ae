package reconciler

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/store"
	"github.com/psm-project/psm/test/fixture"
)

type scopeOption func(*scope)

// newTestScope is a lone CSV whose manifest is in force.
func newTestScope(t *testing.T, options ...scopeOption) *scope {
	revision, err := desired.New("widget.yaml", fixture.New(), "operators")
	require.NoError(t, err)
	s := &scope{key: desired.Key{Namespace: "operators", Name: "widget"}, now: time.Now(), memory: &memory{}}
	s.manifests = desired.Gather(desired.NewSet([]*desired.Revision{revision}, desired.Sources{}), nil)
	s.component, s.offer, s.revision, s.facts.Offer = s.manifests.Component(s.key), revision, revision, rollout.OfferOf(revision)
	s.facts.Record = state.Record{
		Namespace: s.key.Namespace, Name: s.key.Name, InForce: 1, History: []state.Revision{{Number: 1, CSV: fixture.Name, Digest: revision.Digest()}},
	}
	for _, option := range options {
		option(s)
	}
	return s
}

func withDrift(message string) scopeOption {
	return func(s *scope) { s.drift = append(s.drift, message) }
}

func withRival(name string) scopeOption {
	return func(s *scope) { s.rival, s.contested = name, "the CSV" }
}

func withRefusal(reason health.Reason) scopeOption {
	return func(s *scope) { s.refusal = health.No(reason, "refused") }
}

func withRollback(s *scope) { s.facts.Record.Rollback = &state.Rollback{Cause: "it crashed"} }

func withLastVerdict(s *scope) { s.memory.condition = health.No(health.Drifted, "as before") }

func whileRecording(s *scope) { s.recording = true }

func withUnreadableSource(s *scope) {
	s.offer, s.component, s.unseen = nil, nil, health.No(health.ManifestInvalid, "widget.yaml:3: broken")
}

func withLiveCSV(csv rollout.CSV) scopeOption {
	return func(s *scope) { s.facts.CSVs = append(s.facts.CSVs, csv) }
}

func TestSyncVerdict(t *testing.T) {
	applying := outOfSync(health.Applying, "withdrawing")
	for name, tc := range map[string]struct {
		options []scopeOption
		err     error
		want    string
		says    string
	}{
		"in sync":                          {want: "True/AsExpected"},
		"never judged":                     {err: errWaiting, want: "/"},
		"a conflict keeps the last":        {options: []scopeOption{withLastVerdict}, err: apply.ErrStale, want: "False/Drifted", says: "as before"},
		"an unstored record keeps it too":  {options: []scopeOption{withLastVerdict, whileRecording}, want: "False/Drifted", says: "as before"},
		"a failed write":                   {err: errors.New("denied"), want: "False/WriteFailed", says: "denied"},
		"blindness":                        {err: unreadable("CSVs", errors.New("429")), want: "Unknown/ClusterUnreadable", says: "429"},
		"drift":                            {options: []scopeOption{withDrift("a"), withDrift("b")}, want: "False/Drifted", says: "a; b"},
		"a fight outranks drift":           {options: []scopeOption{withDrift("a"), withRival("argocd")}, want: "False/Fighting", says: "argocd"},
		"a refusal":                        {options: []scopeOption{withRefusal(health.RolloutHeld)}, want: "False/RolloutHeld"},
		"a replaced offer leaves it ours":  {options: []scopeOption{withRefusal(health.Replaced)}, want: "False/RolloutHeld"},
		"a rollback":                       {options: []scopeOption{withRollback}, want: "False/RolledBack", says: "retry -n operators widget, because it crashed"},
		"a rollback outranks its own step": {options: []scopeOption{withRollback}, err: applying, want: "False/RolledBack", says: "withdrawing"},
		"a step":                           {err: applying, want: "False/Applying"},
		"an unreadable source":             {options: []scopeOption{withUnreadableSource}, want: "False/ManifestInvalid", says: "last good version is in force"},
		"a rollback, and a fix that cannot be read": {
			options: []scopeOption{withRollback, withUnreadableSource}, want: "False/RolledBack", says: "widget.yaml:3: broken; rolled back",
		},
		"a failed write, and a rollback that is held": {
			options: []scopeOption{withRefusal(health.RolloutHeld)}, err: errors.New("denied"), want: "False/WriteFailed", says: "denied; refused",
		},
		"a Subscription is no fault": {
			options: []scopeOption{withLiveCSV(rollout.CSV{Version: desired.Version{Name: fixture.Name}, Subscription: "theirs"})},
			want:    "True/AsExpected", says: "Subscription theirs",
		},
		"nor is a stranger with the same Deployment": {
			options: []scopeOption{withLiveCSV(rollout.CSV{Version: desired.Version{Name: "other.v1", Deployments: []string{"widget"}}})},
			want:    "True/AsExpected", says: "Deployment widget is owned by widget.v1, other.v1",
		},
	} {
		t.Run(name, func(t *testing.T) {
			condition := new(Reconciler).syncVerdict(newTestScope(t, tc.options...), tc.err)
			assert.Equal(t, tc.want, string(condition.Status)+"/"+string(condition.Reason))
			assert.Contains(t, condition.Message, tc.says)
		})
	}
}

func TestOnlyAFaultIsAnErrorOfTheController(t *testing.T) {
	cause := errors.New("timeout")
	for name, tc := range map[string]struct {
		err, want error
		requeued  bool
	}{
		"waiting":                  {err: errWaiting},
		"a condition":              {err: outOfSync(health.RolloutHeld, "held")},
		"a conflict":               {err: apply.ErrStale, requeued: true},
		"a condition with a cause": {err: &outOfSyncError{cause: cause}, want: cause},
		"a fault":                  {err: cause, want: cause},
	} {
		t.Run(name, func(t *testing.T) {
			result, err := new(Reconciler).result(newTestScope(t), tc.err)
			require.ErrorIs(t, err, tc.want)
			assert.Equal(t, tc.requeued, result.RequeueAfter > 0)
		})
	}
}

func TestALoneCSVKeepsWhatItsBundleLeft(t *testing.T) {
	assert.Contains(t, newTestScope(t).inventoryDoubt(), "may need it")
	assert.Empty(t, newTestScope(t, func(s *scope) { s.revision.Bundle = &desired.Bundle{} }).inventoryDoubt())
}

func TestAResumeStartsTheDeadlinesLastMinute(t *testing.T) {
	s, r := newTestScope(t), &Reconciler{Store: &store.Store{}}
	s.memory.health, s.memory.healthOf = rollout.Health{Seen: true}, s.revision.Digest()
	for _, held := range []bool{true, false, false} {
		s.held, s.now = held, s.now.Add(time.Hour)
		r.addPolicy(s)
	}
	assert.Equal(t, s.now.Add(-time.Hour), s.facts.ActiveSince)
}

func TestABundleKeepsItsStatusAcrossCSVs(t *testing.T) {
	s := newTestScope(t, func(s *scope) { s.bundle = true })
	old := s.report("widget.v1")
	old.RepairCount, old.Applied, old.UID = 3, "digest", "uid"
	next := s.report("widget.v2")
	assert.Len(t, s.reports, 1)
	assert.Equal(t, 3, next.RepairCount)
	assert.Empty(t, next.Applied+string(next.UID), "or creating the new CSV would count as a repair")
}
