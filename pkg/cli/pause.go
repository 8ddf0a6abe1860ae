package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/report"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/store"
)

// maxReason leaves room for the name and the time in the Paused condition.
const maxReason = 500

// intervention is what pause, resume, rollback and retry share: each names one component, and waits for the leader.
type intervention struct {
	*globals
	timeout time.Duration
	client  *kube.Client
}

// command completes cmd, so that it looks up the named component with find, and then calls run.
func (i *intervention) command(g *globals, find func(context.Context, string) error, cmd *cobra.Command, run func(*cobra.Command) error) *cobra.Command {
	i.globals = g
	cmd.Args, cmd.ValidArgsFunction = oneName, g.completeName
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		if err := find(cmd.Context(), names[0]); err != nil {
			return err
		}
		return run(cmd)
	}
	periodFlag(cmd, &i.timeout, "timeout", 20*time.Second, "how long to wait for the leader to acknowledge")
	return cmd
}

type pauser struct {
	intervention
	entry report.Entry
}

func newPause(g *globals) *cobra.Command {
	p := &pauser{}
	var length time.Duration
	var reason string
	cmd := p.command(g, p.find, &cobra.Command{
		Use:   "pause NAME",
		Short: "Stop enforcing one component for a while",
		Long: `Stop enforcing one component for a while. Drift is still reported, and no pod is rolled.

The command returns once the leader has acknowledged the pause: from then on, an
edit stays. Pausing again replaces the pause. NAME is the component's or its
CSV's, and may be NAMESPACE/NAME.`,
		Example: `  psm pause packageserver --for 30m --reason "incident 4711"`,
	}, func(cmd *cobra.Command) error {
		if len(reason) > maxReason {
			return fmt.Errorf("--reason is longer than the limit of %d bytes; link to the details instead", maxReason)
		}
		return p.pause(cmd, length, reason)
	})
	periodFlag(cmd, &length, "for", time.Hour, "how long the pause lasts")
	cmd.Flags().StringVar(&reason, "reason", "", "why, for whoever looks at the status next")
	return cmd
}

func newResume(g *globals) *cobra.Command {
	p := &pauser{}
	return p.command(g, p.find, &cobra.Command{
		Use:     "resume NAME",
		Short:   "End a pause; psm then reverts any edit",
		Example: "  psm resume packageserver",
	}, p.resume)
}

// find looks up the component, and waits briefly in case the controller has only just created the CSV.
func (p *pauser) find(ctx context.Context, name string) error {
	c, r, err := p.read(ctx, name)
	if err != nil {
		return err
	}
	p.client = c
	lookUp := func(r *report.Report, readErr error) bool {
		if err = readErr; err == nil {
			p.entry, err = r.One(name)
		}
		return err == nil || readErr != nil
	}
	if !lookUp(r, nil) {
		ctx, cancel := context.WithTimeout(ctx, 1500*time.Millisecond)
		defer cancel()
		p.search(name).Follow(ctx, c, lookUp)
	}
	return err
}

// names returns the keys that a pause may be stored under. A new pause uses the first key, which for a bundle survives a renamed CSV.
func (p *pauser) names() []desired.Key {
	if p.entry.Bundle {
		return []desired.Key{p.entry.ComponentKey(), p.entry.Key()}
	}
	return []desired.Key{p.entry.Key()}
}

func (p *pauser) pause(cmd *cobra.Command, length time.Duration, reason string) error {
	key := p.names()[0]
	pause := &state.Pause{
		ID: rand.Text(), Namespace: key.Namespace, Name: key.Name,
		By: whoAmI(cmd.Context(), p.client), Reason: reason, Until: time.Now().Add(length).UTC(),
	}
	if _, err := store.SetPause(cmd.Context(), p.client, p.entry.Owner.Namespace, p.names(), pause); err != nil {
		return err
	}
	return p.await(cmd, pause)
}

func (p *pauser) resume(cmd *cobra.Command) error {
	previous, err := store.SetPause(cmd.Context(), p.client, p.entry.Owner.Namespace, p.names(), nil)
	if err != nil {
		return err
	}
	if previous == nil {
		say(cmd.OutOrStdout(), "%s is not paused", p.names()[0])
		return nil
	}
	return p.await(cmd, nil)
}

// await waits until every running instance with the component has acknowledged the stored pause, which may be someone else's by then.
// After that, no instance has a write in progress. own is nil for a resume.
func (p *pauser) await(cmd *cobra.Command, own *state.Pause) error {
	ctx, cancel := context.WithTimeout(cmd.Context(), p.timeout)
	defer cancel()
	var running []report.Entry
	stored := own
	acknowledged := report.Search{Namespace: p.entry.Owner.Namespace}.Follow(ctx, p.client, func(r *report.Report, err error) bool {
		if err != nil {
			return false
		}
		running = slices.DeleteFunc(r.Entries, func(e report.Entry) bool {
			isSame := e.Key() == p.entry.Key() || (e.Bundle && e.ComponentKey() == p.names()[0])
			return e.Stale || e.Owner.Namespace != p.entry.Owner.Namespace || !isSame
		})
		lags := func(e report.Entry) bool { return e.PauseID != ptr.Deref(stored, state.Pause{}).ID }
		if slices.ContainsFunc(running, lags) {
			stored = p.stored(ctx, stored)
		}
		return !slices.ContainsFunc(running, lags)
	})
	if !acknowledged {
		return fmt.Errorf("the change is stored, but no leader has acknowledged it within %s, so none may be running; check psm's pod and log", p.timeout)
	}
	outcome, err := pauseOutcome(p.names()[0], own, stored)
	if err != nil {
		return err
	}
	if len(running) == 0 {
		outcome += "; no psm is running, and the next one to start will honour that"
	}
	say(cmd.OutOrStdout(), "%s", outcome)
	return nil
}

// stored returns the current pause, or nil. If the pauses cannot be read, it returns known.
func (p *pauser) stored(ctx context.Context, known *state.Pause) *state.Pause {
	cm := &corev1.ConfigMap{}
	if _, err := p.client.Find(ctx, desired.Key{Namespace: p.entry.Owner.Namespace, Name: state.PausesName}, cm); err != nil {
		return known
	}
	for _, name := range p.names() {
		if pause := state.PausesOf(cm).Of(name, time.Now()); pause != nil {
			return pause
		}
	}
	return nil
}

// pauseOutcome returns the message for the user, or an error if someone has undone the pause or the resume.
func pauseOutcome(key desired.Key, own, stored *state.Pause) (string, error) {
	switch {
	case own == nil && stored == nil:
		return fmt.Sprintf("%s is resumed", key), nil
	case own == nil:
		return "", fmt.Errorf("%s has paused %s again", cmp.Or(stored.By, "someone"), key)
	case stored == nil:
		return "", fmt.Errorf("%s is not paused: the pause has run out already, or someone has resumed it", key)
	case stored.ID != own.ID:
		return fmt.Sprintf("%s is paused until %s, by %s, who paused it at the same time", key, stored.Until.Format(time.RFC3339), stored.By), nil
	}
	return fmt.Sprintf("%s is paused until %s", key, own.Until.Format(time.RFC3339)), nil
}
