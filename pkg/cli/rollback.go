package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/report"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/store"
)

// requester sends a request about one component to the instance that has its record.
type requester struct {
	intervention
	stored report.Stored
}

func (q *requester) find(ctx context.Context, name string) error {
	c, r, err := q.read(ctx, name)
	if err != nil {
		return err
	}
	records, err := r.Records(name)
	if err != nil {
		return err
	}
	q.client, q.stored = c, records[0]
	return nil
}

func newRollback(g *globals) *cobra.Command {
	q := &requester{}
	var to int
	cmd := q.command(g, q.find, &cobra.Command{
		Use:   "rollback NAME",
		Short: "Go back to an earlier revision, until the manifests change",
		Long: `Go back to the last good revision other than the one in force, or to one that
'psm history' lists, with all its objects. psm holds it until the manifests change,
or until 'psm retry'. Going further back after a rollback takes --to.

The command returns once the leader has accepted the rollback. CRDs keep the fields of both releases.
A component that is paused must be resumed first.`,
		Example: "  psm rollback widget\n  psm rollback -n operators widget --to 3",
	}, func(cmd *cobra.Command) error {
		target, err := rollbackTarget(q.stored.Record, to, cmd.Flags().Changed("to"))
		if err != nil {
			return err
		}
		if !q.running() {
			return fmt.Errorf("psm instance %s is not running, so nothing would roll %s back; start it, or run 'psm apply' with the earlier manifests",
				q.stored.Instance.Owner(), q.stored.Key())
		}
		if target.Outcome == state.Failed {
			warn(cmd, "revision %d has failed before: %s", target.Number, target.Cause)
		}
		if err := q.send(cmd.Context(), state.Request{RollBackTo: target.Number}, q.hasLeftRevision); err != nil {
			return err
		}
		until := "the manifests change"
		if left := q.stored.Target(); left != nil && left.Release.Name != "" && left.CSV != target.CSV {
			until = "a later release appears"
		}
		say(cmd.OutOrStdout(), "%s is rolling back to revision %d (version %s), and stays there until %s",
			q.stored.Key(), target.Number, cmp.Or(target.Version, "unknown"), until)
		return nil
	})
	cmd.Flags().IntVar(&to, "to", 0, "number of the revision to go back to (default the last good one)")
	return cmd
}

func rollbackTarget(record state.Record, to int, given bool) (*state.Revision, error) {
	target, history := record.Revision(to), fmt.Sprintf("'psm history -n %s %s'", record.Namespace, record.Name)
	switch {
	case len(record.History) < 2:
		return nil, fmt.Errorf("%s has no earlier revision to go back to", record.Key())
	case !given && record.Rollback != nil:
		return nil, fmt.Errorf("%s is rolled back already, to revision %d; to go further, pick one from %s with --to", record.Key(), record.InForce, history)
	case !given && record.LastGood() == nil:
		return nil, fmt.Errorf("no other revision of %s has been good; pick one from %s with --to", record.Key(), history)
	case !given && goesUp(record):
		return nil, fmt.Errorf("the last good revision of %s has the higher version %s; to go there, pick it from %s with --to",
			record.Key(), record.LastGood().Version, history)
	case !given:
		return record.LastGood(), nil
	case target == nil:
		return nil, fmt.Errorf("%s has no revision %d; see %s", record.Key(), to, history)
	case to == record.InForce:
		return nil, fmt.Errorf("revision %d of %s is in force already", to, record.Key())
	}
	return target, nil
}

// goesUp reports whether an operator that follows a catalog would be upgraded by a rollback, past its range and its approvals.
func goesUp(record state.Record) bool {
	target := record.Target()
	return target != nil && target.Release.Name != "" && rollout.IsLower(target.Version, record.LastGood().Version)
}

func newRetry(g *globals) *cobra.Command {
	q := &requester{}
	return q.command(g, q.find, &cobra.Command{
		Use:     "retry NAME",
		Short:   "Try again the revision that was rolled back",
		Long:    "End a rollback, so that psm tries the manifests' revision again.",
		Example: "  psm retry widget && psm status widget --wait 10m",
	}, func(cmd *cobra.Command) error {
		key := q.stored.Key()
		isReplaced := slices.ContainsFunc(q.stored.CSVs, func(csv state.CSV) bool { return csv.ReplacedBy != "" })
		if q.stored.Rollback == nil && len(q.stored.Releases.Rejected) == 0 && !isReplaced {
			say(cmd.OutOrStdout(), "%s is not rolled back", key)
			return nil
		}
		if err := q.send(cmd.Context(), state.Request{}, func(s state.Status) bool { return !isRolledBack(s) }); err != nil {
			return err
		}
		switch rejected := q.stored.Releases.Rejected; {
		case len(rejected) > 0:
			at := len(q.stored.Releases.WithoutLastRollback())
			say(cmd.OutOrStdout(), "%s may take version %s again; see 'psm status -n %s %s'", key, rejected[at].Version, key.Namespace, key.Name)
		case q.running():
			say(cmd.OutOrStdout(), "%s is being tried again", key)
		default:
			say(cmd.OutOrStdout(), "%s will be tried again by the next psm start or psm apply", key)
		}
		return nil
	})
}

func (q *requester) running() bool { return q.stored.Instance.Covers(q.stored.Key()) }

// checkWritable refuses a request for a paused or observed component, because psm would carry it out later, when nobody expects it.
func (q *requester) checkWritable() error {
	if !q.running() {
		return nil
	}
	key, instance := q.stored.Key(), q.stored.Instance
	if instance.Observe {
		return fmt.Errorf("psm instance %s runs with --observe, so nothing was requested for %s; start it without that flag first", instance.Owner(), key)
	}
	if q.stored.Status().PauseID != "" {
		return fmt.Errorf("%s is paused, so nothing was requested; first run 'psm resume -n %s %[1]s', which also reverts any edit", key, instance.Namespace)
	}
	return nil
}

// send stores a request, and waits for the answer of an instance that is running. isShown tells the status that follows from the request.
func (q *requester) send(ctx context.Context, request state.Request, isShown func(state.Status) bool) error {
	if err := q.checkWritable(); err != nil {
		return err
	}
	request.ID, request.Namespace, request.Name, request.By = rand.Text(), q.stored.Namespace, q.stored.Name, whoAmI(ctx, q.client)
	if target := q.stored.Target(); target != nil {
		request.From = target.Digest
	}
	if err := store.SendRequest(ctx, q.client, q.stored.Instance.Owner(), request); err != nil || !q.running() {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, q.timeout)
	defer cancel()
	var answer *report.Stored
	report.Search{Namespace: q.stored.Instance.Namespace}.Follow(ctx, q.client, func(r *report.Report, err error) bool {
		if err != nil {
			return false
		}
		records, _ := r.Records(request.Key().String())
		at := slices.IndexFunc(records, func(s report.Stored) bool { return s.Instance.Owner() == q.stored.Instance.Owner() })
		if at < 0 || records[at].Request == q.stored.Request {
			return false
		}
		// Wait for the status too. It is stored after the record, and a following `psm status --wait` would read the old status.
		answer = &records[at]
		return answer.Request != request.ID || answer.Refusal != "" || isShown(answer.Status())
	})
	switch {
	case answer == nil:
		return fmt.Errorf("no leader has taken the request up within %s; it stays stored, and psm carries it out as soon as it may write; "+
			"check for a new pause, and psm's pod and log", q.timeout)
	case answer.Request != request.ID:
		return fmt.Errorf("someone else's request came at the same time; see 'psm history %s' for what is in force", request.Name)
	case answer.Refusal != "":
		return fmt.Errorf("psm refuses: %s", answer.Refusal)
	}
	return nil
}

// hasLeftRevision is also true of an operator that follows a catalog, whose offer goes back with the rollback.
func (q *requester) hasLeftRevision(status state.Status) bool {
	return isRolledBack(status) || (len(q.stored.Releases.Channel) > 0 && q.stored.Target() != nil && status.Offered != q.stored.Target().Digest)
}

func isRolledBack(status state.Status) bool {
	return slices.ContainsFunc(status.CSVs, func(csv state.CSVStatus) bool {
		return health.ConditionOf(csv.Conditions, health.InSync).Reason == health.RolledBack
	})
}
