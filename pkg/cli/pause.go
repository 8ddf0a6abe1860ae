package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/store"
	"github.com/psm-project/psm/pkg/internal/text"
)

// maxReason leaves room for the name and the time in the Paused condition.
const maxReason = 500

type pauser struct {
	*globals
	timeout time.Duration
	cluster *kube.Client
	// key is the CSV, and pausedAs the name that its pause is stored under.
	key, pausedAs desired.Key
}

func (p *pauser) command(g *globals, cmd *cobra.Command, run func(*cobra.Command) error) *cobra.Command {
	p.globals = g
	cmd.Args, cmd.ValidArgsFunction = cobra.ExactArgs(1), g.completeName
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		if err := p.find(cmd.Context(), names[0]); err != nil {
			return err
		}
		return run(cmd)
	}
	periodFlag(cmd, &p.timeout, "timeout", 20*time.Second, "how long to wait for the leader to acknowledge")
	return cmd
}

func newPause(g *globals) *cobra.Command {
	p := &pauser{}
	var length time.Duration
	var reason string
	cmd := p.command(g, &cobra.Command{
		Use:   "pause NAME",
		Short: "Stop enforcing one CSV for a while",
		Long: `Stop enforcing one CSV for a while. Drift is still reported, and no pod is rolled.

The command returns once the leader has acknowledged the pause: from then on, an
edit stays. Pausing again replaces the pause. NAME may be NAMESPACE/NAME.`,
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
	return p.command(g, &cobra.Command{
		Use:     "resume NAME",
		Short:   "End a pause; psm then reverts any edit",
		Example: "  psm resume packageserver",
	}, p.resume)
}

// find gives a controller that has only just created the CSV a moment to report it.
func (p *pauser) find(ctx context.Context, name string) error {
	var err error
	if p.cluster, err = p.connect(); err != nil {
		return err
	}
	lookUp := func(r *report, readErr error) bool {
		if err = readErr; err != nil {
			return true
		}
		if err = r.only(name); err == nil {
			e := r.entries[0]
			if p.key, p.pausedAs = e.Key(), e.Key(); e.Bundle {
				p.pausedAs = e.ComponentKey()
			}
		}
		return err == nil
	}
	if !lookUp(readReport(ctx, p.cluster, p.namespace)) {
		ctx, cancel := context.WithTimeout(ctx, 1500*time.Millisecond)
		defer cancel()
		followReport(ctx, p.cluster, p.namespace, lookUp)
	}
	return err
}

func (p *pauser) pause(cmd *cobra.Command, length time.Duration, reason string) error {
	pause := &state.Pause{
		ID: rand.Text(), Namespace: p.key.Namespace, Name: p.pausedAs.Name,
		By: whoAmI(cmd.Context(), p.cluster), Reason: reason, Until: time.Now().Add(length).UTC(),
	}
	if _, err := store.SetPause(cmd.Context(), p.cluster, p.namespace, []desired.Key{p.key, p.pausedAs}, pause); err != nil {
		return err
	}
	return p.await(cmd, pause.ID, fmt.Sprintf("%s is paused until %s", p.key, pause.Until.Format(time.RFC3339)))
}

// whoAmI never fails: clusters before 1.28 cannot say, which must not stop anyone.
func whoAmI(ctx context.Context, c *kube.Client) string {
	review := &authenticationv1.SelfSubjectReview{}
	_ = c.Create(ctx, review)
	return text.Line(cmp.Or(review.Status.UserInfo.Username, "unknown"), 200)
}

func (p *pauser) resume(cmd *cobra.Command) error {
	previous, err := store.SetPause(cmd.Context(), p.cluster, p.namespace, []desired.Key{p.key, p.pausedAs}, nil)
	if err != nil {
		return err
	}
	if previous == nil {
		say(cmd.OutOrStdout(), "%s is not paused", p.key)
		return nil
	}
	return p.await(cmd, "", fmt.Sprintf("%s is resumed", p.key))
}

// await returns when every running instance that knows the CSV reports the given pause. By then none has a write under way.
func (p *pauser) await(cmd *cobra.Command, pauseID, success string) error {
	ctx, cancel := context.WithTimeout(cmd.Context(), p.timeout)
	defer cancel()
	var running []entry
	acknowledged := followReport(ctx, p.cluster, p.namespace, func(r *report, err error) bool {
		if err != nil {
			return false
		}
		running = slices.DeleteFunc(r.entries, func(e entry) bool { return e.stale || e.Key() != p.key })
		return !slices.ContainsFunc(running, func(e entry) bool { return e.PauseID != pauseID })
	})
	switch {
	case !acknowledged:
		return fmt.Errorf("the change is stored, but no leader has acknowledged it within %s, so none may be running; check psm's pod and log", p.timeout)
	case len(running) == 0:
		say(cmd.OutOrStdout(), "%s; no psm is running, and the next one to start will honour that", success)
	default:
		say(cmd.OutOrStdout(), "%s", success)
	}
	return nil
}
