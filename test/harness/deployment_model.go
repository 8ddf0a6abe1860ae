package harness

import (
	"fmt"
	"hash/fnv"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/dump"

	"github.com/psm-project/psm/test/olm"
)

const deadlineExceeded = "ProgressDeadlineExceeded"

// modelOfDeployment returns a stored Deployment as package olm has it, without pods.
func modelOfDeployment(d *appsv1.Deployment) *olm.Deployment {
	model := &olm.Deployment{
		Spec: olm.DeploymentSpec{
			Name: d.Name, Selector: metav1.FormatLabelSelector(d.Spec.Selector), Replicas: *d.Spec.Replicas,
			Template: olm.Template{Image: images(d.Spec.Template.Spec), Digest: digest(d.Spec.Template)},
			Recreate: d.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType,
		},
		Owners: csvOwners(d), OwnerLabel: d.Labels[ownerLabel], HashLabel: d.Labels[SpecHashLabel],
		Status: olm.DeploymentStatus{
			Replicas: d.Status.Replicas, Updated: d.Status.UpdatedReplicas, Ready: d.Status.ReadyReplicas,
			Available:        deploymentCondition(d, appsv1.DeploymentAvailable).Status == corev1.ConditionTrue,
			DeadlineExceeded: deploymentCondition(d, appsv1.DeploymentProgressing).Reason == deadlineExceeded,
		},
	}
	if update := d.Spec.Strategy.RollingUpdate; update != nil {
		unavailable, _ := intstr.GetScaledValueFromIntOrPercent(update.MaxUnavailable, int(*d.Spec.Replicas), false) // the API server has validated it
		model.Spec.MaxUnavailable = int32(unavailable)
	}
	if d.Status.ObservedGeneration == d.Generation {
		model.Status.Observed = model.Spec
	}
	return model
}

// setDeploymentStatus words the model's status as the Deployment controller does.
func setDeploymentStatus(d *appsv1.Deployment, model *olm.Deployment) {
	available := appsv1.DeploymentCondition{
		Type: appsv1.DeploymentAvailable, Status: corev1.ConditionTrue, Reason: "MinimumReplicasAvailable", Message: "Deployment has minimum availability.",
	}
	if !model.Status.Available {
		available.Status, available.Reason = corev1.ConditionFalse, "MinimumReplicasUnavailable"
		available.Message = "Deployment does not have minimum availability."
	}
	status, reason, outcome := corev1.ConditionTrue, "ReplicaSetUpdated", "is progressing"
	if model.RolledOut() {
		reason, outcome = "NewReplicaSetAvailable", "has successfully progressed"
	} else if model.Status.DeadlineExceeded {
		status, reason, outcome = corev1.ConditionFalse, deadlineExceeded, "has timed out progressing"
	}
	progressing := appsv1.DeploymentCondition{
		Type: appsv1.DeploymentProgressing, Status: status, Reason: reason,
		Message: fmt.Sprintf("ReplicaSet %q %s.", d.Name+"-"+model.Spec.Template.Digest, outcome),
	}
	available, progressing = withTimes(d, available), withTimes(d, progressing)
	if model.Status.Updated > d.Status.UpdatedReplicas || model.Status.Ready > d.Status.ReadyReplicas {
		progressing.LastUpdateTime = metav1.Now()
	}
	d.Status = appsv1.DeploymentStatus{
		ObservedGeneration: d.Generation, Replicas: model.Status.Replicas, UpdatedReplicas: model.Status.Updated,
		ReadyReplicas: model.Status.Ready, AvailableReplicas: model.Status.Ready, UnavailableReplicas: model.Status.Replicas - model.Status.Ready,
		Conditions: []appsv1.DeploymentCondition{available, progressing},
	}
}

// withTimes gives a condition the times of the one that it replaces, as far as it says the same.
func withTimes(d *appsv1.Deployment, condition appsv1.DeploymentCondition) appsv1.DeploymentCondition {
	old := deploymentCondition(d, condition.Type)
	condition.LastTransitionTime, condition.LastUpdateTime = old.LastTransitionTime, old.LastUpdateTime
	if condition.Status != old.Status {
		condition.LastTransitionTime = metav1.Now()
	}
	if condition.Message != old.Message {
		condition.LastUpdateTime = metav1.Now()
	}
	return condition
}

// pastProgressDeadline adds the second that the time of the last progress may have lost in storage.
func pastProgressDeadline(d *appsv1.Deployment) bool {
	lastProgress := deploymentCondition(d, appsv1.DeploymentProgressing).LastUpdateTime
	return time.Since(lastProgress.Time) > time.Duration(*d.Spec.ProgressDeadlineSeconds)*time.Second+time.Second
}

func deploymentCondition(d *appsv1.Deployment, conditionType appsv1.DeploymentConditionType) appsv1.DeploymentCondition {
	if at := slices.IndexFunc(d.Status.Conditions, func(c appsv1.DeploymentCondition) bool { return c.Type == conditionType }); at >= 0 {
		return d.Status.Conditions[at]
	}
	return appsv1.DeploymentCondition{}
}

func images(pod corev1.PodSpec) string {
	var names []string
	for _, container := range pod.Containers {
		names = append(names, container.Image)
	}
	return strings.Join(names, " ")
}

func digest[V any](value V) string {
	hash := fnv.New32a()
	fmt.Fprint(hash, dump.ForHash(value))
	return fmt.Sprintf("%08x", hash.Sum32())
}
