package engine

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/cluster"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/text"
)

// maxLoggedPatch keeps a rewritten description or icon from flooding the log.
const maxLoggedPatch = 2000

func (p *pass) write(ctx context.Context, want wish, d *difference) *outcome {
	stored, err := p.cluster.Sync(ctx, want.live, want.csv)
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || (want.live != nil && apierrors.IsNotFound(err)) {
		return p.staleRead(err) // routine: OLM writes too
	}
	if err != nil {
		p.board.update(p.key, func(c *card) { c.writeErrors++ })
		return &outcome{verdict: health.No(health.WriteFailed, err.Error()), err: err}
	}
	if stored.ResourceVersion != p.mirrored {
		p.overwritten = new(p.mirrored)
	}
	p.learn(want.csv, drift.AsStored(want.csv, stored))
	p.csv, p.built.written = &cluster.CSV{ObjectMeta: stored.ObjectMeta}, stored.ResourceVersion
	p.announce(want.live, stored, d)
	return p.inSync()
}

// announce tells of a write by what it really changed, which a webhook may have made less than was meant.
func (p *pass) announce(live *drift.Live, stored *v1alpha1.ClusterServiceVersion, d *difference) {
	var patch string
	if live != nil {
		report := d.report
		if p.stored != d.target {
			if actual, err := live.Compare(stored); err == nil {
				report = actual
			}
		}
		if len(report.Changes) == 0 {
			return
		}
		d.paths, d.writers = report.Paths(), report.Writers()
		patch, _ = report.Summary() // the paths stand without it
	}
	paths, patch := text.List(d.paths, maxListedPaths), text.Line(patch, maxLoggedPatch)
	switch {
	case d.repair:
		writers := strings.Join(d.writers, " and ")
		p.fights.Repaired(d.writers, time.Now())
		p.record.AddRepair(metav1.NewTime(p.now), writers, d.paths)
		p.board.update(p.key, func(c *card) { c.repairs++ })
		p.log.Info("Repaired the CSV", "writer", writers, "paths", paths, "patch", patch)
		p.event(corev1.EventTypeNormal, eventRepaired, fmt.Sprintf("Reverted a change by %s: %s", writers, paths))
	case live == nil:
		p.log.Info("Created the CSV", "source", p.component.Source)
		p.event(corev1.EventTypeNormal, eventCreated, "Created from "+p.component.Source)
	default:
		p.log.Info("Updated the CSV", "source", p.component.Source, "paths", paths, "patch", patch)
		p.event(corev1.EventTypeNormal, eventUpdated, fmt.Sprintf("Updated from %s: %s", p.component.Source, paths))
	}
}

// backingOff reports whether a repair has to wait, because its only writers are fighting psm.
func (p *pass) backingOff(d *difference) bool {
	if !d.repair {
		return false
	}
	wait := p.fights.Wait(d.writers, p.now)
	if rival, _ := p.fights.Rival(p.now); rival != "" && rival != p.finding.rival {
		p.finding.rival = rival
		p.log.Info("Another writer keeps changing the CSV; backing off", "rival", rival, "paths", text.List(d.paths, maxListedPaths))
		p.event(corev1.EventTypeWarning, eventFight, fmt.Sprintf(
			"%s keeps changing %s. psm backs off and still reverts it; stop that writer, or use psm pause or --ignore",
			rival, text.List(d.paths, maxListedPaths)))
	}
	p.recheckAt(p.now.Add(wait))
	return wait > 0
}

// fighting holds from the first backoff to the end of a quiet minute, so that InSync does not flap with each blow.
func (p *pass) fighting() *outcome {
	rival, end := p.fights.Rival(p.now)
	if p.finding.rival = rival; rival == "" {
		return nil
	}
	p.recheckAt(end)
	var paths string
	if len(p.record.Repairs) > 0 {
		paths = strings.Join(p.record.Repairs[0].Paths, ", ")
	}
	return outOfSync(health.Fighting, "%s keeps changing the CSV, and psm is backing off; last repaired: %s", rival, paths)
}

func (p *pass) event(eventType, reason, message string) {
	uid := p.record.UID
	if p.csv != nil {
		uid = p.csv.UID
	}
	p.events.add(cluster.NewEvent(p.key, uid, eventType, reason, message))
}
