package reconciler

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/event"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/text"
)

// change is how the CSV, or one of a bundle's objects, differs from the revision in force.
type change struct {
	// object is empty for the CSV.
	object         string
	paths, writers []string
	// report is nil if the object is missing.
	report *drift.Report
}

func (c change) writer() string { return strings.Join(c.writers, " and ") }

func (c change) where() string {
	return text.Join(": ", c.object, text.List(c.paths, apply.ListedPaths))
}

// patch is for the log. It is cut, so that a rewritten description or icon does not flood that.
func (c change) patch() string {
	const limit = 2000
	if c.report == nil || c.object != "" {
		return ""
	}
	patch, _ := c.report.Summary() // the paths stand without it
	return text.Line(patch, limit)
}

// fightMemory is what the repairs of one object leave for the next.
type fightMemory struct {
	fights drift.Fights
	// announced is the rival that an Event has named.
	announced       string
	editedWhileHeld bool
}

// decideWrite also notes a difference that is to stay for now.
func (r *Reconciler) decideWrite(s *scope, m *fightMemory, d rollout.Difference, c change) rollout.Write {
	if d.IsDrift() && !d.WritesSuspended {
		d.Backoff = m.fights.Wait(c.writers, s.now)
		r.announceFight(s, m, c)
	}
	write := rollout.DecideWrite(d)
	switch subject := cmp.Or(c.object, "the CSV"); {
	case write == rollout.BackOff:
		s.recheckAt(s.now.Add(d.Backoff))
		s.noteFight(m, subject)
	case write != rollout.Report:
	case d.Missing:
		s.drift = append(s.drift, subject+" does not exist")
	default:
		message := text.Join(" ", c.object, "differs from the manifest at", text.List(c.paths, apply.ListedPaths))
		if m.editedWhileHeld = d.IsDrift(); m.editedWhileHeld {
			message += ", changed by " + c.writer()
		}
		s.drift = append(s.drift, message)
	}
	return write
}

func (r *Reconciler) announceFight(s *scope, m *fightMemory, c change) {
	rival, _ := m.fights.Rival(s.now)
	if rival != "" && rival != m.announced {
		csv := s.csvKey(s.subject())
		s.log.Info("Another writer keeps changing "+cmp.Or(c.object, "the CSV")+"; backing off", "csv", csv.String(), "rival", rival, "paths", c.where())
		r.Events.Warning(csv, r.uidOf(s, csv.Name), event.Fight, fmt.Sprintf(
			"%s keeps changing %s. psm backs off and still reverts it; stop that writer, or use psm pause or --ignore", rival, c.where()))
	}
	m.announced = rival
}

// noteFight holds from the first backoff to the end of a quiet minute, so that InSync does not flap with each repair.
func (s *scope) noteFight(m *fightMemory, subject string) {
	if rival, end := m.fights.Rival(s.now); rival != "" {
		s.rival, s.contested = rival, subject
		s.recheckAt(end)
	}
}

// announceRepair tells of a repair of a CSV, or of an object that goes with it.
func (r *Reconciler) announceRepair(s *scope, csv string, m *fightMemory, c change) {
	m.fights.Repaired(c.writers, time.Now())
	key := s.csvKey(csv)
	if c.object == "" {
		s.log.Info("Repaired the CSV", "csv", key.String(), "writer", c.writer(), "paths", c.where(), "patch", c.patch())
	} else {
		s.log.Info("Repaired an object", "csv", key.String(), "object", c.object, "writer", c.writer(), "paths", text.List(c.paths, apply.ListedPaths))
	}
	r.Events.Normal(key, r.uidOf(s, csv), event.Repaired, fmt.Sprintf("Reverted a change by %s: %s", c.writer(), c.where()))
	if s.bundle && csv != s.subject() {
		c.object, csv = "CSV "+csv, s.subject()
	}
	report := s.report(csv)
	report.AddRepair(metav1.NewTime(s.now), c.object, c.writer(), c.paths)
	report.RepairCount++
}
