package enforce

import (
	"context"
	"slices"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/gate"
	"github.com/psm-project/psm/pkg/internal/plan"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/snapshot"
)

// requirementsMemory is the last check of a Pending CSV's requirements. crds is how many of its CRDs existed then.
type requirementsMemory struct {
	met   bool
	crds  int
	until time.Time
	delay time.Duration
}

// compareWorkloads finds what OLM has made of the CSV, for the prompts.
func (e *Enforcer) compareWorkloads(ctx context.Context, t apply.Target, predecessor string, m *requirementsMemory, c *plan.Comparison) {
	s, csv, w := t.Snapshot, t.Snapshot.Live(t.Revision.CSV.Name), &c.Workloads
	if csv == nil || s.Health == nil {
		return
	}
	w.Lagging = s.Health[csv.Name].Lagging
	ignored := s.Options.Ignore.For(csv.Key(), s.Offer.Key)
	for i, wanted := range csv.Wanted() {
		d := e.Cluster.Workloads.Deployment(s.Key(wanted.Name))
		switch {
		case d == nil || (t.Record.CSV(d.Owner) == nil && d.Owner != predecessor):
		case !equality.Semantic.DeepEqual(d.Selector, wanted.Selector):
			w.Reselected = append(w.Reselected, d.Name)
		case d.Owner == csv.Name && d.ScaledByHand && d.WantedPods != wanted.Replicas &&
			!slices.ContainsFunc(ignored, func(p drift.Pointer) bool { return p.CoversReplicas(i, d.Name) }):
			w.Scaled = append(w.Scaled, rollout.Scaled{Deployment: d.Name, Writer: d.Scaler, Replicas: d.WantedPods, Wanted: wanted.Replicas})
		}
	}
	if csv.Status.Phase != v1alpha1.CSVPhasePending || csv.Status.Reason != v1alpha1.CSVReasonRequirementsNotMet || s.Facts.WritesSuspended {
		*m = requirementsMemory{}
		return
	}
	// psm looks again when a CRD comes or goes, and ever less often for the accounts and rights, which it does not watch.
	if crds := e.Cluster.APIs.Existing(snapshot.CRDsOf(t.Revision)); crds != m.crds {
		*m = requirementsMemory{crds: crds}
	}
	if !s.Facts.Now.Before(m.until) {
		m.met, m.delay = e.Gates.RequirementsMet(ctx, t.Revision), gate.NextRecheck(m.delay)
		m.until = e.Clock.Now().Add(m.delay)
	}
	w.RequirementsMet, c.RecheckAt = m.met, rollout.Earliest(c.RecheckAt, m.until)
}
