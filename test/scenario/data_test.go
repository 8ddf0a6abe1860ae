package scenario

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

// secretValue stands for what a user wrote, which no status may repeat.
const secretValue = "hunter2"

var consentFlag = regexp.MustCompile(`--allow-data-loss ([0-9a-f]{12})\b`)

// awaitHeldFor waits until an upgrade is held for a field of the Thing, and returns the digest that consents to the loss.
func (r *release) awaitHeldFor(field string) (digest string) {
	r.Helper()
	harness.Eventually(r, func(c *assert.CollectT) {
		var said string
		for _, status := range r.Statuses() {
			if condition := meta.FindStatusCondition(status.Conditions, "InSync"); condition != nil && condition.Reason == "RolloutHeld" {
				said += fmt.Sprintf("%s: %s\n", condition.Status, condition.Message)
			}
		}
		for _, word := range []string{"False: ", r.crdName(), field, thingName} {
			require.Contains(c, said, word)
		}
		require.Regexp(c, consentFlag, said)
		digest = consentFlag.FindStringSubmatch(said)[1]
	})
	assert.NotContains(r, r.Run("status", "-o", "json").Stdout, secretValue)
	return digest
}

func TestAnUpgradeThatErasesAValueWaitsForAnEditOrConsent(t *testing.T) {
	r := newRelease(t, asBundle)
	r.publishWith(v1, fixture.WithSpecFields("color", "shape", "weight"))
	psm := r.start()
	r.awaitRolledOut(v1)
	values := spec{"color": secretValue, "shape": secretValue, "weight": secretValue}
	r.writeThing("v1", values)

	installed := r.crd().Spec
	r.publishWith(v2, fixture.WithSpecFields("shape", "weight"))
	r.awaitHeldFor("spec.color")
	r.assertEnforces(v1)
	assert.Equal(t, map[string]string{v1: "Succeeded"}, r.versions())
	assert.Equal(t, installed, r.crd().Spec)
	r.assertThingKeeps("v1", values)

	delete(values, "color")
	r.writeThing("v1", values)
	r.awaitRolledOut(v2)

	r.publishWith(v3, fixture.WithSpecFields("weight"))
	digest := r.awaitHeldFor("spec.shape")
	psm.Stop()
	r.start("--allow-data-loss", digest)
	r.awaitRolledOut(v3)
	assert.Contains(t, r.history()[v3].Digest, digest)

	r.publishWith("4.0.0")
	assert.NotEqual(t, digest, r.awaitHeldFor("spec.weight"))
	assert.Equal(t, map[string]string{v3: "Succeeded"}, r.versions())
}

func TestABundleConsentsToALossThatComesOnceTheRevisionIsGood(t *testing.T) {
	r, registry := newRelease(t, asBundle), fixture.NewRegistry(t)
	declare := func(source, rollout string) {
		r.WriteFile("bundle.yaml", fmt.Sprintf("apiVersion: psm/v1\nkind: Bundle\nmetadata: {name: %s, namespace: %s}\nspec: {source: %q, rollout: {%s}}\n",
			r.app, r.Namespace, source, rollout))
	}
	older := r.bundleWith(v1, fixture.WithSpecFields("color")).Push(t, registry, v1)
	newer := r.bundleWith(v2, fixture.WithSpecFields("shape")).Push(t, registry, v2)
	bothReleases := crdState{fields{"v1": {"color", "shape", "size"}}, "v1", none}
	declare(older, "")
	r.Enforce()
	r.awaitRolledOut(v1)
	r.writeThing("v1", spec{"color": secretValue})

	declare(newer, "")
	declare(newer, fmt.Sprintf("allowDataLoss: %q", r.awaitHeldFor("spec.color")))
	r.awaitRunning(v2)
	assert.Equal(t, bothReleases, stateOf(r.crd()))
	r.assertThingKeeps("v1", spec{"color": secretValue})

	r.awaitOutcome(v2, "Good")
	r.awaitCRD(crdState{fields{"v1": {"shape", "size"}}, "v1", none})

	// The revert is not held, although the older release lacks a field in use.
	r.writeThing("v1", spec{"shape": "round"})
	declare(older, "")
	r.awaitRolledOut(v1)
	assert.Equal(t, bothReleases, stateOf(r.crd()))
	r.assertThingKeeps("v1", spec{"shape": "round"})
}

func TestARollbackKeepsTheFieldsOfBothReleases(t *testing.T) {
	r := newRelease(t, asBundle)
	r.publishWith(v1, fixture.WithSpecFields("color"))
	r.start()
	r.awaitRolledOut(v1)
	r.publishWith(v2, fixture.WithSpecFields("shape"), fixture.WithCSV(broken))
	r.awaitStatus(v2, installing, "outdated replica")
	values := spec{"color": "red", "shape": "round"}
	r.writeThing("v1", values)

	r.MustRun("rollback", r.app)
	r.awaitRolledBack()
	r.assertEnforces(v1)
	assert.Equal(t, crdState{fields{"v1": {"color", "shape", "size"}}, "v1", none}, stateOf(r.crd()))
	r.assertThingKeeps("v1", values)
}
