package olm_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/olm"
)

const app = "app"

type option func(*olm.CSV)

func withReplaces(name string) option { return func(c *olm.CSV) { c.Replaces = name } }

func withImage(image string) option {
	return func(c *olm.CSV) { c.Deployments[0].Template.Image = image }
}

func withOtherSelector(c *olm.CSV) { c.Deployments[0].Selector = "other" }
func withWebhook(c *olm.CSV)       { c.Deployments[0].ServesWebhook = true }
func withRecreate(c *olm.CSV)      { c.Deployments[0].Recreate = true }
func withUnmet(c *olm.CSV)         { c.RequirementsUnmet = true }
func withoutCRDs(c *olm.CSV)       { c.OwnedCRDs = nil }

// action is what a client or the passing of time does. The controllers settle after each.
type action func(*olm.Namespace)

// create makes a CSV whose image has its name.
func create(name string, options ...option) action {
	return func(n *olm.Namespace) {
		csv := olm.CSV{Name: name, OwnedCRDs: []string{"things"}, Deployments: []olm.DeploymentSpec{{Name: app, Replicas: 1, Template: olm.Template{Image: name}}}}
		for _, option := range options {
			option(&csv)
		}
		n.Create(csv)
	}
}

func update(name string, edit option) action { return func(n *olm.Namespace) { n.Update(name, edit) } }
func remove(name string) action              { return func(n *olm.Namespace) { n.Delete(name) } }
func touch(name string) action               { return func(n *olm.Namespace) { n.Touch(name) } }
func setPending(name string) action          { return func(n *olm.Namespace) { n.SetPending(name) } }
func addOwner(name string) action            { return func(n *olm.Namespace) { n.AddOwner(app, name) } }
func removeHashLabel(n *olm.Namespace)       { n.RemoveHashLabel(app) }
func deleteDeployment(n *olm.Namespace)      { n.DeleteDeployment(app) }
func scaleToZero(n *olm.Namespace)           { n.Scale(app, 0) }

func setUnmet(name string, unmet bool) action {
	return func(n *olm.Namespace) { n.CSV(name).RequirementsUnmet = unmet }
}

var (
	deadline action = (*olm.Namespace).ExceedProgressDeadlines
	resync   action = (*olm.Namespace).Resync

	v1       = create("v1")
	v2       = create("v2", withReplaces("v1"))
	brokenV2 = create("v2", withReplaces("v1"), withImage("missing"))
	breakV1  = update("v1", withImage("missing"))
	fixV1    = update("v1", withImage("fixed"))
)

func TestSettle(t *testing.T) {
	type phases = map[string]string
	for name, test := range map[string]struct {
		actions    []action
		phases     phases
		serving    string
		gap, loops bool
	}{
		"an upgrade": {actions: []action{v1, v2}, phases: phases{"v2": "Succeeded"}, serving: "v2"},
		"an upgrade by Recreate has a gap": {
			actions: []action{v1, create("v2", withReplaces("v1"), withRecreate)}, phases: phases{"v2": "Succeeded"}, serving: "v2", gap: true,
		},
		"a second owner of a CRD loops":     {actions: []action{v1, create("v2")}, serving: "v1", loops: true},
		"a changed selector loops":          {actions: []action{v1, create("v2", withReplaces("v1"), withOtherSelector)}, serving: "v1", loops: true},
		"a lost requirement goes unnoticed": {actions: []action{v1, setUnmet("v1", true)}, phases: phases{"v1": "Succeeded"}, serving: "v1"},
		"the resync notices it":             {actions: []action{v1, setUnmet("v1", true), resync}, phases: phases{"v1": "Pending"}, serving: "v1"},
		"a met requirement goes unnoticed":  {actions: []action{create("v1", withUnmet), setUnmet("v1", false)}, phases: phases{"v1": "Pending"}},
		"any write wakes OLM": {
			actions: []action{create("v1", withUnmet), setUnmet("v1", false), touch("v1")}, phases: phases{"v1": "Succeeded"}, serving: "v1",
		},
		"a changed selector installs once the Deployment is deleted": {
			actions: []action{v1, create("v2", withReplaces("v1"), withOtherSelector), deleteDeployment}, phases: phases{"v2": "Succeeded"}, serving: "v2", gap: true,
		},
		"a successor that cannot install strands its predecessor": {
			actions: []action{v1, create("v2", withReplaces("v1"), withUnmet)}, phases: phases{"v1": "Replacing", "v2": "Pending"}, serving: "v1",
		},
		"so does one that is held by Upgradeable": {
			actions: []action{v1, update("v1", func(c *olm.CSV) { c.NotUpgradeable = "busy" }), v2},
			phases:  phases{"v1": "Replacing", "v2": "Pending"}, serving: "v1",
		},
		"a Failed predecessor blocks its fix": {
			actions: []action{v1, breakV1, deadline, v2, resync}, phases: phases{"v1": "Failed", "v2": "Pending"}, serving: "v1",
		},
		"a correction is overlooked after the progress deadline": {
			actions: []action{v1, breakV1, deadline, fixV1, resync}, phases: phases{"v1": "Failed"}, serving: "v1",
		},
		"writing Pending installs it": {
			actions: []action{v1, breakV1, deadline, fixV1, setPending("v1")}, phases: phases{"v1": "Succeeded"}, serving: "fixed",
		},
		"so does OLM's own timeout, if that comes first": {actions: []action{v1, breakV1, fixV1, resync}, phases: phases{"v1": "Succeeded"}, serving: "fixed"},
		"zero replicas stay":                             {actions: []action{v1, scaleToZero, resync}, phases: phases{"v1": "Succeeded"}, gap: true},
		"removing the hash label restores them": {
			actions: []action{v1, scaleToZero, removeHashLabel}, phases: phases{"v1": "Succeeded"}, serving: "v1", gap: true,
		},
		"a deleted successor takes the Deployment": {actions: []action{v1, brokenV2, remove("v2"), resync}, phases: phases{"v1": "Replacing"}, gap: true},
		"a rollback": {
			actions: []action{v1, brokenV2, deadline, addOwner("v1"), remove("v2"), setPending("v1")}, phases: phases{"v1": "Succeeded"}, serving: "v1",
		},
		"a reinstall drops the other owner": {
			actions: []action{v1, brokenV2, addOwner("v1"), resync, remove("v2")}, phases: phases{"v1": "Replacing"}, gap: true,
		},
		"a CSV that is created again is another owner": {
			actions: []action{v1, func(n *olm.Namespace) { n.Delete("v1"); n.SyncCSV("v1"); v1(n) }}, phases: phases{"v1": "Succeeded"}, serving: "v1", gap: true,
		},
		"a terminating successor still counts": {
			actions: []action{v1, brokenV2, update("v2", func(c *olm.CSV) { c.OtherFinalizer = true }), remove("v2"), setPending("v1")},
			phases:  phases{"v1": "Replacing", "v2": "Installing"}, serving: "v1",
		},
		"a fix replaces the stranded version": {
			actions: []action{v1, brokenV2, addOwner("v1"), remove("v2"), create("v3", withReplaces("v1"))}, phases: phases{"v3": "Succeeded"}, serving: "v3",
		},
		"also one without CRDs": {
			actions: []action{create("v1", withoutCRDs), brokenV2, addOwner("v1"), remove("v2"), create("v3", withReplaces("v1"))},
			phases:  phases{"v3": "Succeeded"}, serving: "v3",
		},
		"a cycle leaves both Replacing": {
			actions: []action{v1, v2, create("v1", withReplaces("v2")), resync}, phases: phases{"v1": "Replacing", "v2": "Replacing"}, serving: "v1",
		},
		"a revert without the cycle": {
			actions: []action{v1, v2, update("v2", withReplaces("")), create("v1", withReplaces("v2"))}, phases: phases{"v1": "Succeeded"}, serving: "v1",
		},
	} {
		t.Run(name, func(t *testing.T) {
			var n olm.Namespace
			var served, gap, atRest bool
			for _, act := range test.actions {
				act(&n)
				atRest = n.Settle(func() {
					serves := len(n.Serving()) > 0
					served, gap = served || serves, gap || served && !serves
				})
			}
			assert.Equal(t, test.serving, strings.Join(n.Serving(), " "))
			assert.Equal(t, test.gap, gap, "gap")
			require.Equal(t, test.loops, !atRest, "loops\n%s", &n)
			if atRest {
				got := phases{}
				for name, phase := range n.Phases() {
					got[name] = string(phase)
				}
				assert.Equal(t, test.phases, got, n.String())
			}
		})
	}
}

func TestAnUpgradeWithAWebhookGetsANewCertificate(t *testing.T) {
	var n olm.Namespace
	create("v1", withWebhook)(&n)
	n.Settle()
	first := n.Deployment(app).Pods[0].Template.Certificate
	create("v2", withReplaces("v1"), withWebhook)(&n)
	n.Settle()
	require.Nil(t, n.Certificate(app), "it goes with its only owner")
	n.Touch("v2")
	n.Settle()
	assert.NotContains(t, []string{"", first}, n.Deployment(app).Pods[0].Template.Certificate)
	assert.Equal(t, []olm.Owner{n.CSV("v2").Owner()}, n.Certificate(app).Owners)
}

func TestAnUpgradeHasNoGapInAnyOrderOfSteps(t *testing.T) {
	fixture.Property(t, func(t *rapid.T) {
		var n olm.Namespace
		replicas := func(c *olm.CSV) { c.Deployments[0].Replicas = rapid.Int32Range(1, 3).Draw(t, "replicas") }
		create("v1", replicas)(&n)
		n.Settle()
		create("v2", withReplaces("v1"), replicas)(&n)
		before, text := n.Clone(), n.String()
		serves := func() { require.NotEmpty(t, n.Serving()) }
		for range rapid.IntRange(0, 100).Draw(t, "steps") {
			n.Take(rapid.SampledFrom(n.Steps()).Draw(t, "step"))
			serves()
		}
		require.True(t, n.Settle(serves))
		assert.Equal(t, []string{"v2"}, n.Serving())
		assert.Nil(t, n.CSV("v1"))
		assert.Equal(t, text, before.String(), "a clone shares nothing")
	})
}
