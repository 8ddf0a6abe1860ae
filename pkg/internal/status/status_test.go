package status_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/plan"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/snapshot"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/status"
	"github.com/psm-project/psm/test/fixture"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// pass has the values that a status is built from.
type pass struct {
	snapshot   snapshot.Snapshot
	decision   rollout.Decision
	comparison plan.Comparison
	plan       plan.Plan
	outcome    plan.Outcome
}

type (
	option  func(*pass)
	options = []option
)

// build returns the status of a lone CSV whose manifest is in force, changed by the options.
func build(t *testing.T, options ...option) (state.Status, time.Time) {
	revision, err := desired.New("widget.yaml", fixture.New(), "operators")
	require.NoError(t, err)
	key := desired.Key{Namespace: "operators", Name: "widget"}
	record := state.Record{
		Namespace: key.Namespace, Name: key.Name, InForce: 1, CSVs: []state.CSV{{Name: fixture.Name}},
		History: []state.Revision{{Number: 1, CSV: fixture.Name, Digest: revision.Digest()}},
	}
	p := &pass{
		snapshot: snapshot.Snapshot{
			Options: &snapshot.Options{DegradedAfter: health.DefaultGrace}, Offer: desired.Offer{Key: key, Revision: revision},
			Facts: rollout.Facts{Now: now, Record: record, Offer: rollout.OfferOf(revision)}, Health: map[string]health.Assessment{},
		},
		decision: rollout.Decision{Record: record, Next: record}, plan: plan.Plan{Revision: revision}, outcome: plan.Outcome{Record: record},
	}
	for _, option := range options {
		option(p)
	}
	return status.Build(&p.snapshot, p.decision, p.comparison, p.plan, p.outcome)
}

func stoppedBy(obstacle *rollout.Obstacle) option {
	return func(p *pass) { p.outcome.Obstacle = obstacle }
}

func withDrift(messages ...string) option { return func(p *pass) { p.plan.Drift = messages } }

func withRival(name string) option {
	return func(p *pass) { p.comparison.Rival, p.comparison.Contested = name, "the CSV" }
}

func withRefusal(reason health.Reason) option {
	return func(p *pass) { p.decision.Refusal = health.No(reason, "refused") }
}

func withRollback(p *pass) { p.decision.Next.Rollback = &state.Rollback{Cause: "it crashed"} }

func withLastStatus(csv string) option {
	return func(p *pass) {
		p.snapshot.LastStatus = state.Status{Assessed: true, Offered: "earlier", CSVs: []state.CSVStatus{{
			Name: csv, Revision: "earlier", RepairCount: 3,
			Conditions: []metav1.Condition{{Type: health.InSync, Status: metav1.ConditionFalse, Reason: string(health.Drifted), Message: "as before"}},
		}}}
	}
}

func whileRecording(p *pass) {
	p.decision.RepairsOnly, p.outcome.Obstacle = rollout.Waiting(), rollout.Waiting()
}

func withUnreadableSource(p *pass) {
	p.snapshot.Offer.Revision, p.snapshot.Facts.Offer, p.snapshot.Offer.Fault = nil, nil, "widget.yaml:3: broken"
}

func withLiveCSV(csv rollout.CSV) option {
	return func(p *pass) { p.snapshot.Facts.CSVs = append(p.snapshot.Facts.CSVs, csv) }
}

func TestInSync(t *testing.T) {
	applying, denied := stoppedBy(rollout.Blocked(health.Applying, "withdrawing")), stoppedBy(apply.ObstacleOf(errors.New("denied")))
	last := withLastStatus(fixture.Name)
	for name, tc := range map[string]struct {
		options    options
		want, says string
	}{
		"in sync":                          {want: "True/AsExpected"},
		"never judged":                     {options: options{stoppedBy(rollout.Waiting())}, want: "/"},
		"a conflict keeps the last":        {options{last, stoppedBy(apply.ObstacleOf(apply.ErrStale))}, "False/Drifted", "as before"},
		"an unstored record keeps it too":  {options{last, whileRecording}, "False/Drifted", "as before"},
		"a failed write":                   {options{denied}, "False/WriteFailed", "denied"},
		"unreadable CSVs":                  {options{stoppedBy(rollout.Unreadable("CSVs", errors.New("429")))}, "Unknown/ClusterUnreadable", "429"},
		"drift":                            {options{withDrift("a", "b")}, "False/Drifted", "a; b"},
		"a fight outranks drift":           {options{withDrift("a"), withRival("argocd")}, "False/Fighting", "argocd"},
		"a refusal":                        {options{withRefusal(health.RolloutHeld)}, "False/RolloutHeld", "refused"},
		"a replaced offer leaves it ours":  {options{withRefusal(health.Replaced)}, "False/RolloutHeld", "refused"},
		"a rollback":                       {options{withRollback}, "False/RolledBack", "retry -n operators widget, because it crashed"},
		"a rollback outranks its own step": {options{withRollback, applying}, "False/RolledBack", "withdrawing"},
		"a step":                           {options{applying}, "False/Applying", "withdrawing"},
		"an unreadable source":             {options{withUnreadableSource}, "False/ManifestInvalid", "last good version is in force"},

		"a rollback, and a fix that cannot be read":   {options{withRollback, withUnreadableSource}, "False/RolledBack", "widget.yaml:3: broken; rolled back"},
		"a failed write, and a rollback that is held": {options{withRefusal(health.RolloutHeld), denied}, "False/WriteFailed", "denied; refused"},
		"a Subscription is no fault": {
			options{withLiveCSV(rollout.CSV{Version: desired.Version{Name: fixture.Name}, Subscription: "theirs"})}, "True/AsExpected", "Subscription theirs",
		},
		"nor is a stranger with the same Deployment": {
			options{withLiveCSV(rollout.CSV{Version: desired.Version{Name: "other.v1", Deployments: []string{"widget"}}})},
			"True/AsExpected", "Deployment widget is owned by widget.v1, other.v1",
		},
	} {
		t.Run(name, func(t *testing.T) {
			var condition health.Condition
			if built, _ := build(t, tc.options...); built.CSV(fixture.Name) != nil {
				condition = health.ConditionOf(built.CSV(fixture.Name).Conditions, health.InSync)
			}
			assert.Equal(t, tc.want, string(condition.Status)+"/"+string(condition.Reason))
			assert.Contains(t, condition.Message, tc.says)
		})
	}
}

func TestABundleKeepsItsStatusAcrossCSVs(t *testing.T) {
	built, _ := build(t, withLastStatus("widget.v0"), func(p *pass) { p.snapshot.Offer.IsBundle = true })
	require.Len(t, built.CSVs, 1)
	assert.Equal(t, fixture.Name, built.CSVs[0].Name)
	assert.Equal(t, 3, built.CSVs[0].RepairCount)
	assert.Empty(t, built.CSVs[0].Revision, "the earlier CSV's revision says nothing of this CSV")
}

func TestAPassThatWritesTheCSVKeepsTheLastStatus(t *testing.T) {
	for _, wrote := range []bool{true, false} {
		built, recheckAt := build(t, withLastStatus(fixture.Name), func(p *pass) { p.outcome.Whole, p.outcome.WroteCSV = true, wrote })
		assert.Equal(t, wrote, built.Offered == "earlier")
		assert.Equal(t, wrote, built.CSVs[0].Revision == "earlier")
		assert.Equal(t, wrote, health.ConditionOf(built.CSVs[0].Conditions, health.InSync).Reason == health.Drifted)
		assert.Equal(t, now, recheckAt)
	}
}
