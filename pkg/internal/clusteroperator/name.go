package clusteroperator

import (
	"fmt"
	"slices"

	"github.com/psm-project/psm/pkg/internal/desired"
)

// CheckName refuses the name of a ClusterOperator that OLM writes, because psm and OLM would overwrite each other.
func CheckName(name string, set *desired.Set) error {
	const olm = "operator-lifecycle-manager"
	labelled := func(r *desired.Revision) bool { return r.CSV.Labels["olm.clusteroperator.name"] == name }
	if slices.Contains([]string{olm, olm + "-catalog", olm + "-packageserver"}, name) || slices.ContainsFunc(set.All(), labelled) {
		return fmt.Errorf("OLM writes the ClusterOperator %s itself; give --cluster-operator another name", name)
	}
	return nil
}
