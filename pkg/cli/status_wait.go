package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/printer"
	"github.com/psm-project/psm/pkg/internal/report"
)

// await runs status --wait, and always prints the last status that it read.
func (o *statusOptions) await(cmd *cobra.Command, c *kube.Client, search report.Search) error {
	ctx, cancel := context.WithTimeout(cmd.Context(), o.wait)
	defer cancel()
	w := &waiter{statusOptions: o, cmd: cmd, client: c, name: search.Name, display: newProgress(cmd)}
	if o.watch {
		w.display.Width = 0 // a redraw would erase the tables
	}
	w.unread = errors.New("the API server has not answered")
	search.Follow(ctx, c, func(r *report.Report, err error) bool {
		if w.unread = err; err != nil {
			w.display.Show([]string{err.Error()})
			return isPermanent(err)
		}
		w.failure = w.assess(ctx, r)
		return w.failure != nil || w.over()
	})
	w.display.Show(nil)
	switch {
	case w.failure != nil || isPermanent(w.unread):
		return cmp.Or(w.failure, w.unread)
	case w.unread != nil:
		return fmt.Errorf("cannot read the status, after waiting up to %s: %w", o.wait, w.unread)
	}
	return cmp.Or(o.show(cmd, w.last), outcomeOf(cmd.Context(), w.progress, o.wait))
}

// waiter is one run of status --wait.
type waiter struct {
	*statusOptions
	cmd     *cobra.Command
	client  *kube.Client
	name    string
	display *printer.Progress

	// revisions are loaded once the controller is known, because they depend on its namespace and settings.
	revisions []*desired.Revision
	settled   bool
	last      *report.Report
	progress  report.Progress
	failedAt  time.Time
	// unread is the error of the last read, and failure is the error that ended the wait.
	unread, failure error
}

// over reports whether the wait has ended. A failure must persist, because a status can briefly pair new manifests with an old condition.
func (w *waiter) over() bool {
	const lasting = time.Second
	if len(w.progress.Failed) == 0 {
		w.failedAt = time.Time{}
		return len(w.progress.Pending) == 0
	}
	w.failedAt = cmp.Or(w.failedAt, time.Now())
	return time.Since(w.failedAt) >= lasting
}

func (w *waiter) assess(ctx context.Context, r *report.Report) error {
	previous := w.progress
	w.last = r
	if w.hasSources() {
		if err := w.loadRevisions(ctx, r); err != nil {
			return err
		}
		w.progress = r.AwaitRevisions(w.revisions)
	} else if err := narrow(r, w.name); err != nil {
		w.progress = report.Progress{Pending: []string{err.Error()}}
	} else if w.name != "" {
		w.progress = r.AwaitEntries()
	} else {
		w.progress = r.Await()
	}
	if w.progress = r.Confirm(ctx, w.client, w.progress); ctx.Err() != nil && len(previous.Pending) > 0 {
		w.progress = previous // the timeout has cut the reads short, and the earlier cause says more
	}
	w.display.Show(w.progress.Pending)
	if w.watch {
		return w.show(w.cmd, r)
	}
	return nil
}

// loadRevisions reads the manifests at once, so that a broken one fails the wait, and again when the controller has appeared.
func (w *waiter) loadRevisions(ctx context.Context, r *report.Report) error {
	found := len(r.Instances) > 0
	if w.settled || (w.revisions != nil && !found) {
		return nil
	}
	w.adoptController(r)
	picked, err := w.load(ctx, w.cmd, w.client, strings.Fields(w.name))
	if err != nil {
		return err
	}
	w.revisions, w.settled = picked.newest(), found
	return picked.err()
}

func newProgress(cmd *cobra.Command) *printer.Progress {
	p := &printer.Progress{Out: cmd.ErrOrStderr()}
	if os.Getenv("TERM") != "dumb" {
		p.Width = terminalWidth(p.Out)
	}
	return p
}

// outcomeOf returns nil if the wait has succeeded. ctx is the command's context, which ends only on a signal.
func outcomeOf(ctx context.Context, p report.Progress, limit time.Duration) error {
	list := func(lines []string) string { return "\n  " + strings.Join(firstFew(lines, "components"), "\n  ") }
	switch {
	case len(p.Failed) > 0:
		return errors.New("the manifests are not in force, and waiting will not change that:" + list(p.Failed))
	case len(p.Pending) == 0:
		return nil
	case ctx.Err() != nil:
		return errors.New("interrupted while waiting for:" + list(p.Pending))
	}
	return fmt.Errorf("not in sync and rolled out within %s; still waiting for:%s", limit, list(p.Pending))
}
