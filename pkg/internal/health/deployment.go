package health

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/prune"
)

// LabelSpecHash is where OLM keeps a hash of the spec that it last gave a Deployment. Without it, OLM installs again.
const LabelSpecHash = "olm.deployment-spec-hash"

// Deployment has the fields of a Deployment that health reads.
type Deployment struct {
	Ref
	// Owner is the CSV that OLM last installed it for.
	Owner       string
	Selector    *metav1.LabelSelector
	Annotations map[string]string
	// Install changes whenever OLM gives the Deployment another spec. SpecHash is OLM's label. Written is when the spec last changed.
	Install, SpecHash string
	Written           time.Time
	// Env has the literal variables, by CONTAINER/NAME.
	Env map[string]string
	// Scaler is the field manager of the replicas. ScaledByHand is set unless Scaler is an autoscaler or the Deployment's installer.
	Scaler       string
	ScaledByHand bool

	Available bool
	// At most one of these times is set, by the status of the condition Available.
	AvailableSince, UnavailableSince time.Time
	// Rolling is set until every pod is of the current template and the rollout has been seen to complete.
	Rolling bool
	// Stalled is set when the rollout has exceeded its own deadline.
	Stalled           bool
	Ready, WantedPods int32
}

// autoscalers are the field managers of the HorizontalPodAutoscaler and of KEDA, which does the scaling to zero itself.
var autoscalers = []string{"kube-controller-manager", "keda", "keda-operator"}

// DeploymentOf extracts the fields that health reads.
func DeploymentOf(d *appsv1.Deployment) *Deployment {
	result := &Deployment{
		Ref: Ref{d.Name, d.UID}, Owner: d.Labels[prune.LabelOwner], Selector: d.Spec.Selector, SpecHash: d.Labels[LabelSpecHash],
		Env: envOf(&d.Spec.Template.Spec), Ready: d.Status.AvailableReplicas, WantedPods: ptr.Deref(d.Spec.Replicas, 1), Annotations: d.Annotations,
	}
	result.Install = string(d.UID) + "/" + cmp.Or(result.SpecHash, strconv.FormatInt(d.Generation, 10))
	installer, _ := drift.Writer(d.ManagedFields, "spec", "selector")
	_, result.Written = drift.Writer(d.ManagedFields, "spec", "template")
	result.Scaler, _ = drift.Writer(d.ManagedFields, "spec", "replicas")
	result.ScaledByHand = result.Scaler != installer && !slices.Contains(autoscalers, result.Scaler)

	completed := false
	for _, c := range d.Status.Conditions {
		switch c.Type {
		case appsv1.DeploymentAvailable:
			// With maxUnavailable at the replica count, Kubernetes calls a Deployment with no pod available.
			result.Available = c.Status == corev1.ConditionTrue && (result.Ready > 0 || result.WantedPods == 0)
			if c.Status == corev1.ConditionTrue {
				result.AvailableSince = c.LastTransitionTime.Time
			} else {
				result.UnavailableSince = c.LastTransitionTime.Time
			}
		case appsv1.DeploymentProgressing:
			result.Stalled = c.Reason == "ProgressDeadlineExceeded"
			completed = c.Reason == "NewReplicaSetAvailable"
		}
	}
	// Once a rollout has completed, a missing pod is a node reboot or a scale-up and no new rollout.
	result.Rolling = d.Status.ObservedGeneration < d.Generation || d.Status.Replicas > d.Status.UpdatedReplicas ||
		(!completed && min(d.Status.UpdatedReplicas, result.Ready) < result.WantedPods)
	return result
}

func envOf(pod *corev1.PodSpec) map[string]string {
	var env map[string]string
	for _, c := range slices.Concat(pod.InitContainers, pod.Containers) {
		for _, variable := range c.Env {
			if env == nil {
				env = map[string]string{}
			}
			env[c.Name+"/"+variable.Name] = variable.Value
		}
	}
	return env
}
