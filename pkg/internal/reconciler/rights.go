package reconciler

import (
	"context"
	"fmt"
	"strings"

	"github.com/go-logr/logr"

	"github.com/psm-project/psm/pkg/internal/event"
	"github.com/psm-project/psm/pkg/internal/snapshot"
	"github.com/psm-project/psm/pkg/internal/state"
)

// announceRights records an Event if the next record has a new revision in force that gains rights.
func (r *Reconciler) announceRights(ctx context.Context, s *snapshot.Snapshot, next state.Record) {
	entry := next.Target()
	if entry == nil || len(entry.NewRights) == 0 || s.Facts.Record.Revision(entry.Number) != nil {
		return
	}
	logr.FromContextOrDiscard(ctx).Info("The new revision gains rights", "component", s.Offer.Key.String(), "csv", entry.CSV, "rights", entry.NewRights)
	record := r.Events.Warning
	if entry.ApprovedBy != "" {
		record = r.Events.Normal
	}
	record(s.Key(entry.CSV), s.UID(entry.CSV), event.NewRights, fmt.Sprintf("Revision %d gains rights: %s", entry.Number, strings.Join(entry.NewRights, "; ")))
}
