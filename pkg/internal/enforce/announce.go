package enforce

import (
	"cmp"
	"context"
	"fmt"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/event"
	"github.com/psm-project/psm/pkg/internal/plan"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/snapshot"
	"github.com/psm-project/psm/pkg/internal/text"
)

// uidOf returns the UID that a CSV has now, or else had when it was last enforced.
func (e *Enforcer) uidOf(s *snapshot.Snapshot, csv string) types.UID {
	if live := e.Cluster.CSVs.Get(s.Key(csv)); live != nil {
		return live.UID
	}
	return s.Enforced(csv).UID
}

// patchOf is for the log. It is cut, so that a rewritten description or icon does not flood the log.
func patchOf(c plan.Change) string {
	if c.Report == nil {
		return ""
	}
	patch, _ := c.Report.Summary() // the paths are enough without it
	return text.Line(patch, 2000)
}

func (e *Enforcer) announceWrite(ctx context.Context, s *snapshot.Snapshot, p plan.Plan, write rollout.Write, c plan.Change) {
	log, csv, source := logr.FromContextOrDiscard(ctx), p.Revision.Key(), p.Revision.Source
	switch uid := e.uidOf(s, csv.Name); {
	case !c.IsCSV():
		log.Info("Applied an object", "csv", csv.String(), "object", c.Object(), "write", write)
	case write == rollout.Create:
		log.Info("Created the CSV", "csv", csv.String(), "source", source)
		e.Events.Normal(csv, uid, event.Created, "Created from "+source)
	case write == rollout.Adopt:
		log.Info("Adopted the CSV", "csv", csv.String(), "source", source, "paths", c.Fields(), "patch", patchOf(c))
		e.Events.Normal(csv, uid, event.Adopted, fmt.Sprintf("Took it over, and set it to %s: %s", source, c.Fields()))
	default:
		log.Info("Updated the CSV", "csv", csv.String(), "source", source, "paths", c.Fields(), "patch", patchOf(c))
		e.Events.Normal(csv, uid, event.Updated, fmt.Sprintf("Updated from %s: %s", source, c.Fields()))
	}
}

func (e *Enforcer) announceRepair(ctx context.Context, s *snapshot.Snapshot, p plan.Plan, c plan.Change) {
	log, csv := logr.FromContextOrDiscard(ctx), p.Revision.Key()
	if c.IsCSV() {
		csv = c.Key()
		log.Info("Repaired the CSV", "csv", csv.String(), "writer", c.Writer(), "paths", c.Fields(), "patch", patchOf(c))
	} else {
		log.Info("Repaired an object", "csv", csv.String(), "object", c.Object(), "writer", c.Writer(), "paths", c.Fields())
	}
	e.Events.Normal(csv, e.uidOf(s, csv.Name), event.Repaired, fmt.Sprintf("Reverted a change by %s: %s", c.Writer(), text.Join(": ", c.Object(), c.Fields())))
}

func (e *Enforcer) announceFight(ctx context.Context, s *snapshot.Snapshot, p plan.Plan, w plan.Write) {
	csv, where := p.Revision.Key(), text.Join(": ", w.Object(), w.Fields())
	logr.FromContextOrDiscard(ctx).Info("Another writer keeps changing "+cmp.Or(w.Object(), "the CSV")+"; backing off",
		"csv", csv.String(), "rival", w.NewRival, "paths", where)
	e.Events.Warning(csv, e.uidOf(s, csv.Name), event.Fight, fmt.Sprintf(
		"%s keeps changing %s. psm backs off and still reverts it; stop that writer, or use psm pause or --ignore", w.NewRival, where))
}

func (e *Enforcer) announceRemoval(ctx context.Context, s *snapshot.Snapshot, object desired.Ref) {
	csv := s.CurrentCSV(s.Facts.Record)
	e.Deletions.WithLabelValues(object.Kind).Inc()
	logr.FromContextOrDiscard(ctx).Info("Deleted an object that the manifests no longer have", "component", s.Offer.Key.String(), "object", object.String())
	e.Events.Normal(s.Key(csv), e.uidOf(s, csv), event.Pruned, "Deleted "+object.String()+", which the manifests no longer have")
}
