package cli

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/state"
)

func newApprove(g *globals) *cobra.Command {
	q := &requester{}
	var version string
	cmd := q.command(g, q.find, &cobra.Command{
		Use:   "approve NAME --version VERSION",
		Short: "Let the waiting release of an operator in",
		Long: `Approve the release that psm status shows as waiting. The approval holds for that
bundle's digest alone, and psm history shows who gave it. The release still waits
for rollout.minAge and for a window. 'psm diff NAME' shows what it would change.`,
		Example: "  psm diff widget\n  psm approve widget --version 1.2.0",
	}, func(cmd *cobra.Command) error {
		// The status that commands read can be a moment behind that of a ManagedOperator.
		var waiting *state.Waiting
		lag := wait.Backoff{Steps: 8, Duration: 250 * time.Millisecond}
		err := retry.OnError(lag, func(error) bool { return q.running() && q.find(cmd.Context(), q.stored.Key().String()) == nil }, func() (err error) {
			waiting, err = approvable(q.stored.Status(), version)
			return err
		})
		if err != nil {
			return err
		}
		isShown := func(status state.Status) bool {
			next := waitingIn(status)
			return next == nil || next.Digest != waiting.Digest || next.Reason != string(health.AwaitingApproval)
		}
		if err := q.send(cmd.Context(), state.Request{Approve: state.Approval{Name: waiting.Name, Digest: waiting.Digest}}, isShown); err != nil {
			return err
		}
		say(cmd.OutOrStdout(), "%s: version %s is approved, with the digest %s", q.stored.Key(), waiting.Version, waiting.Digest)
		if !q.running() {
			say(cmd.OutOrStdout(), "the next psm start or psm apply takes it")
		}
		return nil
	})
	cmd.Flags().StringVar(&version, "version", "", "version of the waiting release")
	return cmd
}

func waitingIn(status state.Status) *state.Waiting {
	for _, csv := range status.CSVs {
		if csv.Waiting != nil {
			return csv.Waiting
		}
	}
	return nil
}

func approvable(status state.Status, version string) (*state.Waiting, error) {
	switch waiting := waitingIn(status); {
	case waiting == nil:
		return nil, fmt.Errorf("no release of %s is waiting; see 'psm status -n %s %s'", status.Key(), status.Namespace, status.Name)
	case version == "":
		return nil, errors.New("say which release you approve: --version " + waiting.Version + " is waiting")
	case strings.TrimPrefix(version, "v") != waiting.Version:
		return nil, fmt.Errorf("version %s of %s is waiting, and not %.40q; psm takes one release at a time", waiting.Version, status.Key(), version)
	case waiting.Declared || waiting.Digest == "":
		return nil, fmt.Errorf("an approval does not help: %s", waiting.Message)
	default:
		return waiting, nil
	}
}
