package olm

import (
	"fmt"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/types"
)

// Each write reports whether the API server would accept it, and queues the CSVs that OLM's watches would.

// Create adds a CSV with a new UID and no status. It is refused if the name is taken, even by a terminating CSV.
func (n *Namespace) Create(csv CSV) bool {
	if n.CSV(csv.Name) != nil {
		return false
	}
	n.created++
	csv.UID, csv.Status, csv.Queued = types.UID(fmt.Sprint("uid-", n.created)), Status{}, true
	n.CSVs = append(n.CSVs, csv.clone())
	n.QueueProviders()
	return true
}

// Update edits a CSV.
func (n *Namespace) Update(name string, edit func(*CSV)) bool {
	csv := n.CSV(name)
	if csv == nil {
		return false
	}
	edit(csv)
	csv.Queued = true
	n.removeIfFinalized(csv)
	return true
}

// Touch is a write to a CSV that changes nothing that OLM reads, such as a label.
func (n *Namespace) Touch(name string) bool { return n.Update(name, func(*CSV) {}) }

// SetPending writes the phase Pending to a CSV's status, which has OLM install it again.
func (n *Namespace) SetPending(name string) bool {
	return n.Update(name, func(csv *CSV) { csv.setStatus(Status{Phase: v1alpha1.CSVPhasePending}) })
}

// Delete deletes a CSV, which stays as terminating while it has a finalizer.
func (n *Namespace) Delete(name string) bool {
	return n.Update(name, func(csv *CSV) { csv.Terminating = true })
}

// UpdateDeployment edits a Deployment. A change of its selector is refused.
func (n *Namespace) UpdateDeployment(name string, edit func(*Deployment)) bool {
	deployment := n.Deployment(name)
	if deployment == nil {
		return false
	}
	edited := *deployment
	edited.Owners = slices.Clone(edited.Owners)
	edit(&edited)
	if edited.Spec.Selector != deployment.Spec.Selector {
		return false
	}
	*deployment = edited
	n.queueOwners(deployment)
	return true
}

// AddOwner gives a Deployment a further owner reference, to a CSV that exists.
func (n *Namespace) AddOwner(deployment, csv string) bool {
	owner := n.CSV(csv)
	return owner != nil && n.UpdateDeployment(deployment, func(d *Deployment) {
		if !slices.Contains(d.Owners, owner.Owner()) {
			d.Owners = append(d.Owners, owner.Owner())
		}
	})
}

// Scale sets a Deployment's replicas.
func (n *Namespace) Scale(name string, replicas int32) bool {
	return n.UpdateDeployment(name, func(d *Deployment) { d.Spec.Replicas = replicas })
}

// RemoveHashLabel takes olm.deployment-spec-hash off a Deployment, which has OLM write the whole of it again.
func (n *Namespace) RemoveHashLabel(name string) bool {
	return n.UpdateDeployment(name, func(d *Deployment) { d.HashLabel = "" })
}

// DeleteDeployment deletes a Deployment with its pods.
func (n *Namespace) DeleteDeployment(name string) bool {
	deployment := n.Deployment(name)
	if deployment == nil {
		return false
	}
	n.Deployments = slices.DeleteFunc(n.Deployments, func(d *Deployment) bool { return d == deployment })
	n.queueOwners(deployment)
	return true
}

// QueueProviders queues the CSVs that own a CRD, as OLM does when it syncs the OperatorGroup. It does that whenever a CSV comes or goes.
// Under a group that lists its own namespace OLM queues the other CSVs too, which the model leaves out so that nobody relies on it.
func (n *Namespace) QueueProviders() {
	for _, csv := range n.CSVs {
		csv.Queued = csv.Queued || len(csv.OwnedCRDs) > 0
	}
}

func (n *Namespace) queueOwners(deployment *Deployment) {
	for _, owner := range deployment.Owners {
		n.Touch(owner.Name)
	}
}

func (n *Namespace) removeIfFinalized(csv *CSV) {
	if csv.Terminating && !csv.Finalizer && !csv.OtherFinalizer {
		n.CSVs = slices.DeleteFunc(n.CSVs, func(c *CSV) bool { return c == csv })
		n.ResetConversion(csv)
		n.QueueProviders()
	}
}
