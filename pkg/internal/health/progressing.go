package health

import (
	"fmt"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/psm-project/psm/pkg/internal/text"
)

func (o *Observation) progressing(lagging []string) Condition {
	switch blocked := o.blocked(); {
	case blocked.Reason == DetailMissing:
		return blocked
	case blocked != (Condition{}):
		return No(NotInstalled, "")
	}
	reasons := o.CSV.summary()
	switch {
	case o.Predecessor != nil:
		reasons = text.Join("; ", reasons, fmt.Sprintf("it replaces %s, which is %s", o.Predecessor.Name, o.Predecessor.Phase))
	case o.CSV.Phase == v1alpha1.CSVPhaseFailed:
		reasons = "" // the Available condition reports this
	}
	if err := o.Unread.Deployments; err != nil {
		if reasons == "" {
			return Unknown(DetailMissing, cannotRead("Deployments", err))
		}
		return Yes(RollingOut, reasons)
	}
	for _, w := range o.Workloads {
		switch {
		case slices.Contains(lagging, w.Name):
			reasons = text.Join("; ", reasons, fmt.Sprintf("Deployment %s does not have the CSV's spec yet, which olm-operator is to write", w.Name))
		case w.Deployment != nil && w.Deployment.Rolling:
			reasons = text.Join("; ", reasons, fmt.Sprintf("Deployment %s is rolling out", w.Name))
		}
	}
	if reasons == "" {
		return No(AsExpected, "")
	}
	// The cause comes first, since a long message is cut at its end.
	if o.failing() {
		return Yes(RollingOut, text.Join("; ", o.cause(o.unsettled()).Message, o.Advice, reasons))
	}
	return Yes(RollingOut, reasons)
}

// failing reports whether anything shows that a rollout is more than slow.
func (o *Observation) failing() bool {
	stalled := func(w Workload) bool { return w.Deployment != nil && w.Deployment.Stalled }
	return slices.ContainsFunc(o.Workloads, stalled) || o.cause(o.unsettled()) != (Condition{}) ||
		(o.CSV != nil && o.CSV.Phase == v1alpha1.CSVPhaseFailed)
}
