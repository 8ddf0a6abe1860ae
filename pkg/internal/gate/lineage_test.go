package gate_test

import (
	"fmt"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/assert"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/gate"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/snapshot"
	"github.com/psm-project/psm/pkg/internal/state"
)

type snapshotOption func(*snapshot.Snapshot)

func widget(major int) (desired.Version, state.Revision) {
	v := desired.Version{Name: fmt.Sprint("widget.v", major), Number: fmt.Sprint(major, ".0.0"), Deployments: []string{"widget"}}
	return v, state.Revision{Digest: v.Name, CSV: v.Name, Version: v.Number}
}

func offering(major int) snapshotOption {
	version, entry := widget(major)
	return func(s *snapshot.Snapshot) { s.Facts.Offer = &rollout.Offer{Version: version, Entry: entry} }
}

func someones(major int, subscription string) snapshotOption {
	version, _ := widget(major)
	return func(s *snapshot.Snapshot) {
		s.Facts.CSVs = []rollout.CSV{{Version: version, Phase: v1alpha1.CSVPhaseSucceeded, Subscription: subscription}}
	}
}

func runningV1(s *snapshot.Snapshot) {
	version, entry := widget(1)
	entry.Number, entry.Outcome = 1, state.Good
	s.Facts.Record = state.Record{InForce: 1, History: []state.Revision{entry}, CSVs: []state.CSV{{Name: entry.CSV, Created: true}}}
	s.Facts.CSVs = []rollout.CSV{{Version: version, Phase: v1alpha1.CSVPhaseSucceeded, Ours: true}}
}

func sourcesIncomplete(s *snapshot.Snapshot) { s.Offer.RevertBlocked = "a folder is empty" }

func TestLineage(t *testing.T) {
	for name, test := range map[string]struct {
		options       []snapshotOption
		refusal       health.Reason
		says, inForce string
	}{
		"an upgrade while sources are incomplete": {options: []snapshotOption{runningV1, offering(2), sourcesIncomplete}, inForce: "widget.v2"},
		"a revert": {options: []snapshotOption{runningV1, offering(0)}, inForce: "widget.v0"},
		"a revert while sources are incomplete": {
			options: []snapshotOption{runningV1, offering(0), sourcesIncomplete}, refusal: health.RolloutHeld, says: "a folder is empty", inForce: "widget.v1",
		},
		"someone's older version":  {options: []snapshotOption{offering(2), someones(1, "")}, inForce: "widget.v2"},
		"someone's newer version":  {options: []snapshotOption{offering(1), someones(2, "")}, refusal: health.Replaced, says: "replaced by widget.v2"},
		"a Subscription's version": {options: []snapshotOption{offering(2), someones(1, "theirs")}, refusal: health.RolloutHeld, says: "Subscription theirs"},
	} {
		t.Run(name, func(t *testing.T) {
			s := &snapshot.Snapshot{Options: &snapshot.Options{}}
			for _, option := range test.options {
				option(s)
			}
			facts, proposal := s.Facts, rollout.Propose(s.Facts)
			s.Facts.WritesSuspended = true // leaves out the gates that need a cluster
			d := rollout.Decide(facts, proposal, new(gate.Checker).Check(t.Context(), s, proposal, &gate.Memory{}))
			assert.Equal(t, test.refusal, d.Refusal.Reason)
			assert.Contains(t, d.Refusal.Message, test.says)
			var inForce string
			if target := d.Next.Target(); target != nil {
				inForce = target.CSV
			}
			assert.Equal(t, test.inForce, inForce)
		})
	}
}
