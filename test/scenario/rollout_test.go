package scenario

import (
	"testing"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

func TestAnUpgradeNeedsNoEdge(t *testing.T) {
	forEachSource(t, func(t *testing.T, r *release) {
		_, gaps := r.startOnV1()
		r.publish(v2)
		r.awaitRolledOut(v2)
		r.awaitRight(r.Namespace, may("list", "pods"), true)
		r.awaitRight("", may("list", "nodes"), true)
		assert.Empty(t, gaps.Gaps())
	})
}

func TestARevertBringsTheOlderVersionBack(t *testing.T) {
	forEachSource(t, func(t *testing.T, r *release) {
		_, gaps := r.startOnV1("--prune", "--gc-grace", "1s")
		r.publish(v2, r.replaces(v1))
		r.awaitRolledOut(v2)
		r.publish(v1)
		r.awaitRolledOut(v1)
		assert.Empty(t, gaps.Gaps())
	})
}

func TestTheNewestOfTwoReleasesWins(t *testing.T) {
	r := newRelease(t, asLoneCSV)
	psm, gaps := r.startOnV1()
	psm.Stop()
	r.publish(v2, r.replaces(v1))
	r.WriteFile("next.yaml", fixture.YAML(r.bundle(v3, r.replaces(v2)).CSV))
	r.start()
	r.awaitRunning(v3)
	assert.Empty(t, gaps.Gaps())
}

func TestAFixGoesPastAReleaseThatNeverRan(t *testing.T) {
	for name, test := range map[string]struct {
		option fixture.Option
		status string
	}{
		"Installing": {func(*fixture.CSV) {}, installing},
		"Failed":     {shortDeadline, checkFailed},
	} {
		t.Run(name, func(t *testing.T) {
			forEachSource(t, func(t *testing.T, r *release) {
				_, gaps := r.startOnV1()
				r.publish(v2, r.replaces(v1), broken, test.option)
				r.awaitStatus(v2, test.status)
				r.publish(v3, r.replaces(v2))
				r.awaitRolledOut(v3)
				assert.Empty(t, gaps.Gaps())
			})
		})
	}
}

func TestAFixGoesPastAFailedFirstInstall(t *testing.T) {
	forEachSource(t, func(_ *testing.T, r *release) {
		r.publish(v1, broken, shortDeadline)
		r.start()
		r.awaitStatus(v1, checkFailed)
		r.publish(v2, r.replaces(v1))
		r.awaitRolledOut(v2)
	})
}

func TestAFixGoesPastAFailedPredecessorThatStillServes(t *testing.T) {
	forEachSource(t, func(t *testing.T, r *release) {
		_, gaps := r.startOnV1()
		r.publish(v1, broken, shortDeadline)
		r.awaitStatus(v1, checkFailed)
		r.publish(v2, r.replaces(v1))
		r.awaitRolledOut(v2)
		assert.Empty(t, gaps.Gaps())
	})
}

func TestACorrectionRollsOutAfterTheProgressDeadline(t *testing.T) {
	forEachSource(t, func(t *testing.T, r *release) {
		_, gaps := r.startOnV1()
		r.publish(v1, broken, shortDeadline)
		r.awaitStatus(v1, checkFailed)
		r.publish(v1)
		r.awaitRolledOut(v1)
		assert.Empty(t, gaps.Gaps())
	})
}

func TestADeploymentScaledToZeroIsRestored(t *testing.T) {
	forEachSource(t, func(t *testing.T, r *release) {
		r.startOnV1()
		r.editDeployment("kubectl-scale", harness.Patch(`{"spec": {"replicas": 0}}`))
		harness.Until(t, func() bool { return *r.deployment().Spec.Replicas == 1 }, "the Deployment stays at zero")
		r.awaitRolledOut(v1)
	})
}

func TestAnUpgradeWaitsForUpgradeable(t *testing.T) {
	forEachSource(t, func(t *testing.T, r *release) {
		_, gaps := r.startOnV1()
		r.SetUpgradeable(r.name(v1), metav1.ConditionFalse, "migrating")
		r.publish(v2)
		r.awaitNotInSync("RolloutHeld", "migrating")
		assert.Equal(t, map[string]string{v1: "Succeeded"}, r.versions())

		r.SetUpgradeable(r.name(v1), metav1.ConditionTrue, "done")
		r.awaitRolledOut(v2)
		assert.Empty(t, gaps.Gaps())
	})
}

func TestAnUpgradeWaitsForItsRequirements(t *testing.T) {
	forEachSource(t, func(t *testing.T, r *release) {
		_, gaps := r.startOnV1()
		r.publish(v2, r.requiresAbsentCRD)
		r.awaitNotInSync("RolloutHeld", "things.for-"+r.app+".example.com")
		assert.Equal(t, map[string]string{v1: "Succeeded"}, r.versions())

		r.createRequiredCRD()
		r.awaitRolledOut(v2)
		assert.Empty(t, gaps.Gaps())
	})
}

func TestACSVIsWokenOnceItsRequirementsAreMet(t *testing.T) {
	r := newRelease(t, asLoneCSV)
	r.publish(v1, r.requiresAbsentCRD)
	r.start()
	r.outlastRetries(v1, unmet)
	r.createRequiredCRD()
	r.awaitRolledOut(v1)
}

func TestAChangedSelectorNeedsDowntimeToBeAllowed(t *testing.T) {
	for name, version := range map[string]string{"in place": v1, "under a new name": v2} {
		t.Run(name, func(t *testing.T) {
			forEachSource(t, func(t *testing.T, r *release) {
				psm, gaps := r.startOnV1()
				r.publish(version, otherSelector)
				r.awaitNotInSync("RolloutHeld", "selector", "--allow-downtime")
				assert.Equal(t, map[string]string{v1: "Succeeded"}, r.versions())
				assert.Empty(t, gaps.Gaps())

				psm.Stop()
				r.start("--allow-downtime")
				harness.Until(t, func() bool {
					deployment := &appsv1.Deployment{ObjectMeta: r.Meta(r.app)}
					return r.Exists(deployment) && deployment.Spec.Selector.MatchLabels["tier"] == "new"
				}, "the selector does not change")
				r.awaitRolledOut(version)
			})
		})
	}
}

func TestRecreateNeedsNoDowntimeToBeAllowed(t *testing.T) {
	r := newRelease(t, asBundle)
	_, gaps := r.startOnV1()
	r.publish(v2, func(csv *fixture.CSV) { fixture.Deployment(csv).Strategy.Type = appsv1.RecreateDeploymentStrategyType })
	r.awaitRolledOut(v2)
	assert.Len(t, gaps.Gaps(), 1, "the one that the strategy asks for")
}
