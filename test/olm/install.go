package olm

import (
	"fmt"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
)

// Desired returns the spec that OLM gives a CSV's Deployment.
func (n *Namespace) Desired(csv *CSV, spec DeploymentSpec) DeploymentSpec {
	spec.Template.CSV = csv.Name
	if certificate := n.Certificate(spec.Name); certificate != nil && spec.ServesWebhook {
		spec.Template.Certificate = certificate.Serial
	}
	return spec
}

// Certificate returns the one of the named Deployment, or nil.
func (n *Namespace) Certificate(deployment string) *Certificate {
	if at := slices.IndexFunc(n.Certificates, func(c Certificate) bool { return c.Deployment == deployment }); at >= 0 {
		return &n.Certificates[at]
	}
	return nil
}

func (n *Namespace) lacksCertificate(csv *CSV) bool {
	return slices.ContainsFunc(csv.Deployments, func(spec DeploymentSpec) bool { return spec.ServesWebhook && n.Certificate(spec.Name) == nil })
}

// install writes each Deployment whole, whoever owned it, and deletes those of the CSV that it no longer names.
func (n *Namespace) install(csv *CSV) (writes Writes) {
	for _, spec := range csv.Deployments {
		// A certificate that exists is used as it is, so a predecessor's keeps only that owner.
		if spec.ServesWebhook && n.Certificate(spec.Name) == nil {
			n.Certificates = append(n.Certificates, Certificate{Deployment: spec.Name, Serial: string(csv.UID), Owners: []Owner{csv.Owner()}})
		}
		desired := n.Desired(csv, spec)
		if n.Deployment(spec.Name) == nil {
			n.Deployments = append(n.Deployments, &Deployment{Spec: desired})
		}
		accepted := n.UpdateDeployment(spec.Name, func(d *Deployment) {
			d.Spec, d.Owners, d.OwnerLabel, d.HashLabel = desired, []Owner{csv.Owner()}, csv.Name, desired.Hash()
		})
		if !accepted {
			csv.setStatus(Status{v1alpha1.CSVPhaseFailed, v1alpha1.CSVReasonComponentFailed, fmt.Sprintf(
				"install strategy failed: Deployment.apps %q is invalid: spec.selector: Invalid value: %s: field is immutable", spec.Name, spec.Selector)})
			return writes
		}
		writes.Installed = append(writes.Installed, spec.Name)
	}
	n.armConversion(csv)
	for _, deployment := range slices.Clone(n.Deployments) {
		name := deployment.Spec.Name
		if deployment.OwnerLabel == csv.Name && slices.Contains(deployment.Owners, csv.Owner()) && !slices.Contains(writes.Installed, name) {
			n.DeleteDeployment(name)
			writes.Deleted = append(writes.Deleted, name)
		}
	}
	csv.setStatus(Status{v1alpha1.CSVPhaseInstalling, v1alpha1.CSVReasonInstallSuccessful, "waiting for install components to report healthy"})
	return writes
}

// checkInstall returns the status that a CSV's Deployments earn it. The phase and reason are for one that is not ready yet.
//
// Readiness is looked at before the hash, which is why OLM overlooks a correction while a rollout is stuck.
func (n *Namespace) checkInstall(csv *CSV, phase v1alpha1.ClusterServiceVersionPhase, reason v1alpha1.ConditionReason) Status {
	if n.lacksConversion(csv) {
		return Status{v1alpha1.CSVPhasePending, v1alpha1.CSVReasonNeedsReinstall, "calculated deployment install is bad"}
	}
	for _, spec := range csv.Deployments {
		deployment, hash := n.Deployment(spec.Name), n.Desired(csv, spec).Hash()
		switch {
		case deployment == nil || deployment.OwnerLabel != csv.Name:
			return Status{phase, reason, "installing: missing deployment with name=" + spec.Name}
		case deployment.Observed() && deployment.Status.DeadlineExceeded:
			return Status{v1alpha1.CSVPhaseFailed, v1alpha1.CSVReasonInstallCheckFailed, fmt.Sprintf(
				"install failed: deployment %s not ready before timeout: deployment %[1]q exceeded its progress deadline", spec.Name)}
		case deployment.waitingFor() != "":
			return Status{phase, reason, fmt.Sprintf("installing: waiting for deployment %s to become ready: %s", spec.Name, deployment.waitingFor())}
		case deployment.HashLabel == "":
			return Status{v1alpha1.CSVPhaseInstallReady, reason, fmt.Sprintf("installing: deployment %s doesn't have a spec hash, update it", spec.Name)}
		case deployment.HashLabel != hash:
			return Status{v1alpha1.CSVPhaseInstallReady, reason, fmt.Sprintf("installing: deployment changed old hash=%s, new hash=%s", deployment.HashLabel, hash)}
		}
	}
	return Status{v1alpha1.CSVPhaseSucceeded, v1alpha1.CSVReasonInstallSuccessful, "install strategy completed with no errors"}
}

// waitingFor says why OLM does not take the Deployment as ready. One that is scaled to zero is ready.
func (d *Deployment) waitingFor() string {
	switch status := d.Status; {
	case !d.Observed():
		return fmt.Sprintf("waiting for spec update of deployment %q to be observed...", d.Spec.Name)
	case status.Replicas > status.Updated:
		return fmt.Sprintf("deployment %q waiting for %d outdated replica(s) to be terminated", d.Spec.Name, status.Replicas-status.Updated)
	case !status.Available:
		return fmt.Sprintf("deployment %q not available: Deployment does not have minimum availability.", d.Spec.Name)
	}
	return ""
}
