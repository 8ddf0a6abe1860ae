package health

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/test/fixture"
)

type example struct {
	given with
	// at is the time since start.
	at time.Duration
	// want is STATUS/REASON, or empty for no such condition.
	want, mentions string
}

func run(t *testing.T, conditionType string, examples map[string]example) {
	for name, e := range examples {
		t.Run(name, func(t *testing.T) {
			conditions := observe(e.given...).conditions(start.Add(e.at))
			require.Empty(t, validation.ValidateConditions(conditions, nil))
			v := ConditionOf(conditions, conditionType)
			assert.Equal(t, e.want, strings.TrimPrefix(fmt.Sprintf("%s/%s", v.Status, v.Reason), "/"), v.Message)
			assert.Contains(t, v.Message, e.mentions)
		})
	}
}

var (
	installing    = withPhase("Installing", "InstallWaiting")
	refusal       = apierrors.NewForbidden(schema.GroupResource{}, "", errForbidden)
	crashing      = with{rolling, withPod("new", true, "CrashLoopBackOff"), withAdvice}
	unschedulable = with{down, withPod("pod", true, ""), withEvent("pod", "FailedScheduling", "no node", 1)}
)

func TestPaused(t *testing.T) {
	run(t, Paused, map[string]example{
		"no": {want: "False/NotPaused"},
		"yes": {
			given: with{withPause(state.Pause{By: "admin", Reason: "incident", Until: start})},
			want:  "True/PauseRequested", mentions: "paused by admin until 2026-01-02T03:04:05Z: incident",
		},
		"unreadable": {given: with{withPause(state.Pause{Unreadable: true})}, want: "True/PauseUnreadable", mentions: "psm resume"},
	})
}

func TestAvailable(t *testing.T) {
	run(t, Available, map[string]example{
		"working":                  {want: "True/AsExpected"},
		"rolling out":              {given: with{installing, rolling}, want: "True/AsExpected"},
		"an Event makes no fault":  {given: with{withEvent("deployment", "Odd", "", 1)}, want: "True/AsExpected"},
		"no CSV":                   {given: with{withoutCSV}, want: "False/CSVMissing"},
		"only a copy":              {given: with{onlyCopied}, want: "False/CSVMissing", mentions: "only OLM's copy"},
		"being deleted":            {given: with{terminating}, want: "False/Terminating"},
		"untouched by OLM":         {given: with{withPhase("", "")}, want: "False/NotSeenByOLM", mentions: "OLM has not touched"},
		"untouched, and no group":  {given: with{withPhase("", ""), withoutGroup}, want: "False/NoOperatorGroup", mentions: "OLM has not touched"},
		"OLM finds no group":       {given: with{withPhase("Failed", "NoOperatorGroup")}, want: "False/NoOperatorGroup"},
		"unmet requirements":       {given: with{withPhase("Pending", "RequirementsNotMet", "CRD a.b")}, want: "False/RequirementsNotMet", mentions: "CRD a.b"},
		"failed on content":        {given: with{withPhase("Failed", "OwnerConflict")}, want: "False/InstallFailed", mentions: "OwnerConflict"},
		"failed with running pods": {given: with{withPhase("Failed", "ComponentUnhealthy")}, want: "False/InstallFailed"},
		"installing":               {given: with{installing, withoutDeployment}, want: "False/Installing"},
		"Succeeded proves nothing": {given: with{withoutDeployment}, want: "False/DeploymentUnavailable", mentions: "web does not exist"},
		"no cause":                 {given: with{down}, want: "False/DeploymentUnavailable", mentions: "0 of 1 pods available; no Warning Event"},
		"forbidden Events": {
			given: with{down, withUnread(Unread{Events: errForbidden})}, want: "False/DeploymentUnavailable", mentions: "cannot read Events",
		},
		"forbidden pods":        {given: with{down, withUnread(Unread{Pods: errForbidden})}, want: "False/DeploymentUnavailable", mentions: "cannot read pods"},
		"forbidden Deployments": {given: with{withoutDeployment, withUnread(Unread{Deployments: errForbidden})}, want: "Unknown/DetailMissing"},
		"forbidden CSVs":        {given: with{withoutCSV, withUnread(Unread{CSVs: errForbidden})}, want: "Unknown/DetailMissing"},
		"a pod's Event":         {given: unschedulable, want: "False/WarningEvent", mentions: "pod web-pod: FailedScheduling: no node"},
		"the newest Event": {
			given: append(with{withEvent("replicaset", "FailedCreate", "quota", 2)}, unschedulable...), want: "False/WarningEvent", mentions: "ReplicaSet web-1",
		},
		"a ready pod's old Event":  {given: with{down, withPod("pod", false, ""), withEvent("pod", "Unhealthy", "", 1)}, want: "False/DeploymentUnavailable"},
		"an unrelated pod's Event": {given: with{down, withEvent("other", "FailedScheduling", "", 1)}, want: "False/DeploymentUnavailable"},
		"waiting beats an Event": {
			given: append(with{withPod("a", true, "ImagePullBackOff")}, unschedulable...), want: "False/ContainerWaiting", mentions: "ImagePullBackOff",
		},
		"a cause outlives its Event": {given: with{down, after(unschedulable...)}, want: "False/WarningEvent", mentions: "no node"},
		"but not its fault":          {given: with{after(unschedulable...)}, want: "True/AsExpected"},
		"not yet read":               {given: with{withoutDeployment, withUnread(Unread{WorkloadsPending: true}), after()}, want: "True/AsExpected"},
		"scaled to zero":             {given: with{scaledToZero}, want: "False/ScaledToZero", mentions: "by kubectl"},
		"zero by its own wish":       {given: with{scaledToZero, wanting(fixture.WithReplicas(0))}, want: "True/AsExpected"},
		"an owned CRD is gone":       {given: with{withoutCRD}, want: "False/CRDMissing", mentions: "webs.example.com"},
		"its APIService is down":     {given: with{withAPIDown}, want: "False/APIUnavailable", mentions: "MissingEndpoints"},
		"OLM misses its webhook":     {given: with{installing, saying("webhooks not installed")}, want: "False/APIUnavailable"},
		"blind to its APIs":          {given: with{withUnread(Unread{APIs: context.DeadlineExceeded})}, want: "Unknown/DetailMissing"},
		"no right to see its APIs":   {given: with{withUnread(Unread{APIs: refusal})}, want: "True/AsExpected", mentions: "not checked"},
		"a predecessor's pods":       {given: with{installing, withPredecessor}, want: "False/Installing", mentions: "pods of web.v0 serve"},
		"serving while replaced":     {given: with{withPhase("Replacing", ""), withSuccessor}, want: "True/AsExpected"},
		"stranded in Replacing":      {given: with{withPhase("Replacing", "")}, want: "False/NoSuccessor"},
		"replaced":                   {given: with{withSync(No(Replaced, ""))}},
		"replaced, and serving":      {given: with{withSync(No(Replaced, "")), stillServing}, want: "True/AsExpected"},
	})
}

func TestProgressing(t *testing.T) {
	run(t, Progressing, map[string]example{
		"at rest":                        {want: "False/AsExpected"},
		"down is no rollout":             {given: with{down}, want: "False/AsExpected"},
		"blocked":                        {given: with{withPhase("Pending", "RequirementsNotMet")}, want: "False/NotInstalled"},
		"installing":                     {given: with{installing}, want: "True/RollingOut", mentions: "Installing"},
		"Succeeded, with a newer spec":   {given: with{withNewSpec}, want: "True/RollingOut", mentions: "does not have the CSV's spec yet"},
		"a new pod crashes":              {given: crashing, want: "True/RollingOut", mentions: "web-new: container c is waiting: CrashLoopBackOff; run psm"},
		"its predecessor is still there": {given: with{withPredecessor}, want: "True/RollingOut", mentions: "it replaces web.v0"},
		"Succeeded, with old pods":       {given: with{rolling}, want: "True/RollingOut", mentions: "is rolling out"},
		"forbidden Deployments":          {given: with{withUnread(Unread{Deployments: errForbidden})}, want: "Unknown/DetailMissing"},
	})
}

func TestDegraded(t *testing.T) {
	const within, beyond = DefaultGrace, DefaultGrace + time.Second
	lasting := func(options ...option) with { return append(options, after(options...)) }
	run(t, Degraded, map[string]example{
		"working":                    {given: lasting(), at: time.Hour, want: "False/AsExpected"},
		"a fault within its grace":   {given: lasting(unschedulable...), at: within, want: "False/AsExpected"},
		"a lasting fault":            {given: lasting(unschedulable...), at: beyond, want: "True/WarningEvent", mentions: "no node"},
		"one fault with two causes":  {given: append(with{after(down)}, unschedulable...), at: beyond, want: "True/WarningEvent"},
		"a slow rollout on one node": {given: lasting(installing, rolling, down), at: 3 * within, want: "False/AsExpected"},
		"a rollout that never ends":  {given: lasting(rolling), at: 4*within + time.Second, want: "True/RolloutStuck"},
		"a stalled rollout": {
			given: lasting(rolling, stalled, withPod("p", true, "CrashLoopBackOff")), at: beyond, want: "True/RolloutStuck", mentions: "Crash",
		},
		"OLM's cycle restarts no clock": {
			given: with{withPhase("Failed", "InstallCheckFailed"), rolling, stalled, after(withPhase("Pending", "NeedsReinstall"), rolling, stalled)},
			at:    beyond, want: "True/InstallFailed",
		},
		"a new spec restarts it":     {given: append(lasting(crashing...), wanting(fixture.WithImage("v2"))), at: beyond, want: "False/AsExpected"},
		"a pause does not use it up": {given: with{withSync(No(WriteFailed, "")), after(withSync(No(Drifted, "")))}, at: beyond, want: "False/AsExpected"},
		"nor does another fault":     {given: with{down, after(namingService)}, at: beyond, want: "False/AsExpected"},
		"it says what to do":         {given: lasting(withoutCRD, withAdvice), at: beyond, want: "True/CRDMissing", mentions: "psm rollback"},
		"a failing write":            {given: lasting(withSync(No(WriteFailed, "denied"))), at: beyond, want: "True/WriteFailed", mentions: "denied"},
		"drift under a pause":        {given: lasting(withSync(No(Drifted, ""))), at: time.Hour, want: "False/AsExpected"},
		"two owners in an upgrade":   {given: lasting(withDependencies(No("MultipleOwners", ""))), at: within, want: "False/AsExpected"},
		"two owners for good":        {given: lasting(withDependencies(No("MultipleOwners", ""))), at: beyond, want: "True/MultipleOwners"},
		"no load balancer":           {given: lasting(namingService), at: beyond, want: "True/ServiceNotFound"},
		"missing detail is no fault": {given: lasting(withUnread(Unread{Deployments: errForbidden})), at: time.Hour, want: "False/AsExpected"},
	})
}

func TestLoadBalancerManaged(t *testing.T) {
	run(t, LoadBalancerManaged, map[string]example{
		"none":               {want: "False/NoLoadBalancer"},
		"another's":          {given: with{withService("lb", "s", "other", "")}, want: "False/NoLoadBalancer"},
		"named":              {given: with{namingService}, want: "True/NamedByManifest"},
		"selecting":          {given: with{withService("lb", "s", "web", "")}, want: "True/SelectedByService"},
		"forbidden Services": {given: with{withUnread(Unread{Services: errForbidden})}, want: "Unknown/DetailMissing"},
	})
}

func TestLoadBalancerReady(t *testing.T) {
	pending, failure := withService("lb", "s", "web", ""), withEvent("s", "SyncLoadBalancerFailed", "quota", 1)
	run(t, LoadBalancerReady, map[string]example{
		"not managed":           {},
		"not found":             {given: with{namingService}, want: "False/ServiceNotFound"},
		"provisioned":           {given: with{withService("lb", "s", "web", "192.0.2.1"), failure}, want: "True/LoadBalancerProvisioned"},
		"pending":               {given: with{pending}, want: "False/LoadBalancerPending", mentions: "no failure has been reported"},
		"failed":                {given: with{pending, failure}, want: "False/SyncLoadBalancerFailed", mentions: "quota"},
		"the older reason":      {given: with{pending, withEvent("s", "CreatingLoadBalancerFailed", "", 1)}, want: "False/CreatingLoadBalancerFailed"},
		"the worse of two":      {given: with{withService("a", "a", "web", "192.0.2.1"), pending, failure}, want: "False/SyncLoadBalancerFailed"},
		"the Event has expired": {given: with{pending, after(pending, failure)}, want: "False/SyncLoadBalancerFailed", mentions: "quota"},
		"forbidden Events":      {given: with{pending, withUnread(Unread{Events: errForbidden})}, want: "False/LoadBalancerPending", mentions: "detail is missing"},
		"forbidden Services":    {given: with{namingService, withUnread(Unread{Services: errForbidden})}, want: "Unknown/DetailMissing"},
		"an Event about another Service": {
			given: with{pending, withService("x", "x", "other", ""), withEvent("x", "SyncLoadBalancerFailed", "", 1)}, want: "False/LoadBalancerPending",
		},
		"an Event about a deleted Service of the same name": {
			given: with{withService("lb", "new", "web", ""), failure, after(pending, failure)}, want: "False/LoadBalancerPending",
		},
	})
}

func TestTransitionTimeMovesOnlyWithTheStatus(t *testing.T) {
	later := start.Add(time.Minute)
	since := func(options ...option) time.Time {
		return meta.FindStatusCondition(observe(options...).conditions(later), Available).LastTransitionTime.Time
	}
	assert.Equal(t, start, since(down, after(withoutCSV)))
	assert.Equal(t, later, since(down, after()))
}

func TestRecheckIsWhenTheGraceEnds(t *testing.T) {
	_, recheckAt := observe().report(start)
	assert.Zero(t, recheckAt)
	_, recheckAt = observe(down, after(down)).report(start.Add(time.Minute))
	assert.Equal(t, start.Add(DefaultGrace+time.Second), recheckAt)
}

func TestSuspects(t *testing.T) {
	assert.Empty(t, observe(withPod("pod", true, ""), withService("lb", "s", "web", "192.0.2.1")).Suspects())
	assert.Equal(t, []types.UID{"deployment", "replicaset", "sick", "s"},
		observe(down, withPod("sick", true, ""), withPod("well", false, ""), withService("lb", "s", "web", "")).Suspects())
}

func rowOf(options ...option) state.Row {
	return state.Row{CSVStatus: state.CSVStatus{Conditions: observe(options...).conditions(start)}}
}

func TestNothingEnforcedIsNotRolledOut(t *testing.T) {
	s := Summarize([]state.Row{rowOf(withSync(No(NotInManifests, "")))})
	assert.False(t, s.RolledOut)
	assert.Equal(t, CSVMissing, s.Available.Reason)
}

func TestAwaited(t *testing.T) {
	for want, given := range map[string]with{
		"":                                   nil,
		"InSync=False (WriteFailed): denied": {withSync(No(WriteFailed, "denied")), down},
		"Available is not known yet":         {withUnread(Unread{WorkloadsPending: true})},
		"Progressing=True (RollingOut): Deployment web is rolling out": {rolling},
	} {
		assert.Equal(t, want, Awaited(rowOf(given...)))
	}
}

func TestSummarize(t *testing.T) {
	tests := map[string]struct {
		second with
		// want has Available, Progressing, Upgradeable and RolledOut.
		want string
	}{
		"all is well":        {want: "True False True true"},
		"one is down":        {second: with{down}, want: "False False True false"},
		"one has a new spec": {second: with{withNewSpec}, want: "True True True false"},
		"one is not in sync": {second: with{withSync(No(WriteFailed, ""))}, want: "True False True false"},
		"one is paused":      {second: with{withPause(state.Pause{})}, want: "True False False true"},
		"one cannot be seen": {second: with{withUnread(Unread{Deployments: errForbidden})}, want: "Unknown False True false"},
		"one is replaced":    {second: with{withSync(No(Replaced, "")), down}, want: "True False True true"},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			s := Summarize([]state.Row{rowOf(), rowOf(tc.second...)})
			assert.Equal(t, tc.want, fmt.Sprintf("%s %s %s %t", s.Available.Status, s.Progressing.Status, s.Upgradeable.Status, s.RolledOut))
		})
	}
}
