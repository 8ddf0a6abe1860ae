package managed

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	api "github.com/psm-project/psm/pkg/api/v1alpha1"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/state"
)

var noon = time.Date(2026, 1, 2, 12, 0, 0, 0, time.UTC)

type fact func(*Facts)

// factsOf starts from the second generation of an object, whose version 2.0.0 is good.
func factsOf(options ...fact) Facts {
	object := desired.ObjectSpec{UID: "uid", Generation: 2}
	f := Facts{
		Object: object, Offer: desired.Offer{Spec: &desired.Spec{Source: "oci://r.example/w:2", Object: &object}},
		Record: state.Record{InForce: 2, History: []state.Revision{
			{Number: 2, Digest: "two", CSV: "w.v2", Version: "2.0.0", Image: "w@2", Outcome: state.Good},
			{Number: 1, Digest: "one", CSV: "w.v1", Version: "1.0.0", Image: "w@1", Outcome: state.Good},
		}},
		Status: state.Status{Offered: "two", Assessed: true, Judged: object.Version(), CSVs: []state.CSVStatus{{Name: "w.v2", Revision: "two"}}},
	}
	healthy := []fact{
		with(health.InSync, "True", health.AsExpected), with(health.Available, "True", health.AsExpected), with(health.Progressing, "False", health.AsExpected),
	}
	for _, option := range append(healthy, options...) {
		option(&f)
	}
	return f
}

func with(conditionType string, status metav1.ConditionStatus, reason health.Reason) fact {
	return func(f *Facts) {
		meta.SetStatusCondition(&f.Status.CSVs[0].Conditions, metav1.Condition{Type: conditionType, Status: status, Reason: string(reason), Message: "the cause"})
	}
}

func outOfSync(reason health.Reason) fact { return with(health.InSync, "False", reason) }

func unseen(f *Facts)      { f.Record, f.Status = state.Record{}, state.Status{} }
func edited(f *Facts)      { f.Object.Generation++ }
func recreated(f *Facts)   { f.Object.UID = "another" }
func restarted(f *Facts)   { f.Status.Assessed, f.Status.Judged = false, "" }
func pulling(f *Facts)     { f.Offer.Fetching, f.Status.Judged = true, "" }
func unreachable(f *Facts) { f.Offer.Unreachable = true }
func upgrading(f *Facts)   { f.Record.History[0].Outcome = state.RollingOut }
func unsettled(f *Facts)   { f.Status.CSVs[0].Unsettled = "psm may still roll it back" }
func notApplied(f *Facts)  { f.Status.Offered = "three" }
func losing(f *Facts)      { f.Rivalry = desired.Rivalry{Message: "both want it", Lost: true} }
func keeping(f *Facts)     { f.Rivalry = desired.Rivalry{Message: "both want it"} }
func ofAFile(f *Facts)     { f.Offer.Spec.Object, f.Status.Judged = nil, "" }

func rolledBack(f *Facts) {
	f.Record.InForce, f.Record.History[0].Outcome, f.Status.CSVs[0].Revision = 1, state.Failed, "one"
	outOfSync(health.RolledBack)(f)
}

// summaryOf has the true conditions of the three that kstatus reads, and then Ready's reason.
func summaryOf(status api.ManagedOperatorStatus) (summary string) {
	for _, conditionType := range []string{api.ConditionReady, api.ConditionReconciling, api.ConditionStalled} {
		if meta.IsStatusConditionTrue(status.Conditions, conditionType) {
			summary += conditionType
		}
	}
	return summary + "/" + string(health.ConditionOf(status.Conditions, api.ConditionReady).Reason)
}

func TestStatusOf(t *testing.T) {
	down := with(health.Available, "False", health.DeploymentUnavailable)
	for name, tc := range map[string]struct {
		facts         []fact
		want, version string
	}{
		"at rest":                         {nil, "Ready/AsExpected", "2.0.0"},
		"new":                             {[]fact{unseen}, "Reconciling/Applying", ""},
		"new, and being pulled":           {[]fact{unseen, pulling}, "Reconciling/Pulling", ""},
		"edited":                          {[]fact{edited}, "Reconciling/Applying", "2.0.0"},
		"created again":                   {[]fact{recreated}, "Reconciling/Applying", "2.0.0"},
		"the offer is not applied yet":    {[]fact{notApplied}, "Reconciling/Unsettled", "2.0.0"},
		"an upgrade is under way":         {[]fact{upgrading, with(health.Progressing, "True", health.RollingOut)}, "Reconciling/RollingOut", "1.0.0"},
		"an upgrade is not available yet": {[]fact{upgrading, down}, "Reconciling/DeploymentUnavailable", "1.0.0"},
		"an upgrade may be rolled back":   {[]fact{upgrading, unsettled}, "Reconciling/Unsettled", "2.0.0"},
		"a good release is down":          {[]fact{down}, "/DeploymentUnavailable", "2.0.0"},
		"health cannot be seen":           {[]fact{with(health.Available, "Unknown", health.ClusterUnreadable)}, "/ClusterUnreadable", "2.0.0"},
		"drifted":                         {[]fact{outOfSync(health.Drifted)}, "/Drifted", "2.0.0"},
		"held":                            {[]fact{outOfSync(health.RolloutHeld)}, "Stalled/RolloutHeld", "2.0.0"},
		"rolled back":                     {[]fact{rolledBack}, "Stalled/RolledBack", "1.0.0"},
		"an invalid bundle":               {[]fact{outOfSync(health.ManifestInvalid)}, "Stalled/ManifestInvalid", "2.0.0"},
		"the registry is down":            {[]fact{outOfSync(health.ManifestInvalid), unreachable}, "Reconciling/ManifestInvalid", "2.0.0"},
		"it keeps a contested operator":   {[]fact{keeping}, "Ready/AsExpected", "2.0.0"},
		"it lost, and has its own":        {[]fact{losing}, "Stalled/ManifestClash", "2.0.0"},
		"it lost to a file with its name": {[]fact{losing, ofAFile}, "Stalled/ManifestClash", ""},
	} {
		t.Run(name, func(t *testing.T) {
			f := factsOf(tc.facts...)
			status := StatusOf(f, api.ManagedOperatorStatus{ObservedGeneration: -1}, noon)
			assert.Equal(t, tc.want, summaryOf(status))
			assert.Equal(t, tc.version, status.Version)
			assert.Equal(t, f.Object.Generation, status.ObservedGeneration)
			assert.Contains(t, status.Conditions[0].Message, f.Rivalry.Message)
			assert.Empty(t, metavalidation.ValidateConditions(status.Conditions, field.NewPath("conditions")))
			assert.Equal(t, status, StatusOf(f, status, noon.Add(time.Hour)), "time alone causes a write")
		})
	}
}

func TestStatusOfAReadyObjectAfterARestart(t *testing.T) {
	last := StatusOf(factsOf(), api.ManagedOperatorStatus{}, noon)
	next := func(options ...fact) api.ManagedOperatorStatus {
		return StatusOf(factsOf(options...), last, noon.Add(time.Hour))
	}
	assert.Equal(t, last, next(restarted))
	assert.Equal(t, last, next(pulling))
	assert.Equal(t, "Reconciling/Applying", summaryOf(next(restarted, edited)))
	assert.Equal(t, "Stalled/ManifestClash", summaryOf(next(restarted, losing)))
	assert.Equal(t, "Reconciling/Pulling", summaryOf(next(pulling, with(health.Available, "False", health.DeploymentUnavailable))))
}

func TestStatusOfHasTheImageTheCausesAndThePause(t *testing.T) {
	paused := func(f *Facts) {
		f.Pause = &state.Pause{By: "ann", Reason: "incident", Until: noon.Add(time.Millisecond)}
	}
	status := StatusOf(factsOf(paused, outOfSync(health.Drifted)), api.ManagedOperatorStatus{}, noon)
	assert.Equal(t, []string{"w.v2", "w@2"}, []string{status.CSV, status.Image})
	assert.Equal(t, &api.Pause{By: "ann", Reason: "incident", Until: metav1.NewTime(noon)}, status.Pause)
	assert.Equal(t, health.No(health.Drifted, "the cause"), health.ConditionOf(status.Conditions, health.InSync))
	assert.Nil(t, StatusOf(factsOf(), status, noon).Pause)
}
