package olm

import "slices"

// CollectGarbage deletes the Deployments and certificates whose owners are all gone, and takes the dangling references off the others.
func (n *Namespace) CollectGarbage() {
	for _, deployment := range slices.Clone(n.Deployments) {
		switch name, remaining := deployment.Spec.Name, n.existing(deployment.Owners); {
		case len(remaining) == len(deployment.Owners):
		case len(remaining) == 0:
			n.DeleteDeployment(name)
		default:
			n.UpdateDeployment(name, func(d *Deployment) { d.Owners = remaining })
		}
	}
	n.Certificates = slices.DeleteFunc(n.Certificates, func(c Certificate) bool { return len(c.Owners) > 0 && len(n.existing(c.Owners)) == 0 })
}

func (n *Namespace) existing(owners []Owner) []Owner {
	return slices.DeleteFunc(slices.Clone(owners), func(owner Owner) bool {
		csv := n.CSV(owner.Name)
		return csv == nil || csv.UID != owner.UID
	})
}
