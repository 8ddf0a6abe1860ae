package printer

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/report"
)

// advice has the user's next step for each reason that needs one. $NAME and $NAMESPACE stand for the CSV's name and namespace.
var advice = map[health.Reason]string{
	health.Drifted:               "see the change with 'psm diff -n $NAMESPACE $NAME'",
	health.Fighting:              "stop the other writer, or leave the field to it with --ignore",
	health.WriteFailed:           "check psm's rights and the cluster's admission webhooks",
	health.ManifestInvalid:       "correct the manifest; 'psm render --strict' checks one",
	health.ManifestClash:         "remove all but one of the manifests",
	health.PrerequisiteMissing:   "install OLM first, or restore the missing object",
	health.ClusterUnreadable:     "check psm's rights and its connection to the API server",
	health.OtherInstance:         "remove the manifest from one of the two instances",
	health.NotInManifests:        "restore the manifest, or remove the operator with 'psm delete -n $NAMESPACE $NAME'",
	health.RolloutHeld:           "remove what holds it, or change the manifests; the rollout then goes on by itself",
	health.RolledBack:            "deliver a fix, or try the same revision again with 'psm retry -n $NAMESPACE $NAME'",
	health.PauseRequested:        "end the pause with 'psm resume -n $NAMESPACE $NAME'",
	health.PauseUnreadable:       "end the pause with 'psm resume -n $NAMESPACE $NAME'",
	health.NotSeenByOLM:          "check that olm-operator runs",
	health.NoOperatorGroup:       "give the namespace exactly one OperatorGroup that the CSV supports",
	health.RequirementsNotMet:    "create what is missing; 'psm resolve' finds the providers of APIs",
	health.ContainerWaiting:      "look at the pod with 'kubectl describe pod -n $NAMESPACE' and 'kubectl logs'",
	health.DeploymentUnavailable: "look at the pod with 'kubectl describe pod -n $NAMESPACE' and 'kubectl logs'",
	health.InstallFailed:         "read OLM's account with 'kubectl describe csv -n $NAMESPACE $NAME'",
	health.APIUnavailable:        "check that the API server can reach the operator's Service",
	health.CRDMissing:            "restore the CRD",
	health.ScaledToZero:          "scale the Deployment up, or stop what scales it down",
	health.RolloutStuck:          "deliver a fix, or go back with 'psm rollback -n $NAMESPACE $NAME'",
	health.InstallNeeded:         "install the providers that 'psm resolve' names",
}

// adviceFor returns the next step for a condition, or "" for a Degraded condition that repeats another condition's reason.
func adviceFor(c metav1.Condition, e report.Entry) string {
	repeats := func(other metav1.Condition) bool { return other.Type != c.Type && other.Reason == c.Reason }
	if c.Type == health.Degraded && slices.ContainsFunc(e.Conditions, repeats) {
		return ""
	}
	return strings.NewReplacer("$NAMESPACE", e.Namespace, "$NAME", e.Name).Replace(advice[health.Reason(c.Reason)])
}
