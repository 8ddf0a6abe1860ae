package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/printer"
	"github.com/psm-project/psm/pkg/internal/report"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/text"
)

// tracker follows the statuses of the controllers in this process, and stops the controllers when nothing is pending.
type tracker struct {
	owner     desired.Owner
	revisions []*desired.Revision
	display   *printer.Progress
	finish    func()

	mu       sync.Mutex
	statuses map[desired.Key]state.Status
	progress report.Progress
	// pending is what the run still waits for, which includes the end of a rollback.
	pending  []string
	finished bool
}

func newTracker(owner desired.Owner, revisions []*desired.Revision, display *printer.Progress, finish func()) *tracker {
	t := &tracker{owner: owner, revisions: revisions, display: display, finish: finish, statuses: map[desired.Key]state.Status{}}
	t.progress.Pending = []string{fmt.Sprintf("the Lease %s/%s, which another psm apply may hold", owner.Namespace, owner.Lease())}
	t.pending = t.progress.Pending
	return t
}

func (t *tracker) reported(status state.Status) {
	t.mu.Lock()
	t.statuses[status.Key()] = status
	t.mu.Unlock()
	t.update()
}

// startTerm drops the statuses of an earlier term, because another run has held the Lease since.
func (t *tracker) startTerm() {
	t.mu.Lock()
	clear(t.statuses)
	t.mu.Unlock()
	t.update()
}

func (t *tracker) update() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.finished {
		return
	}
	r := &report.Report{Namespace: t.owner.Namespace}
	var rollingBack []string
	for _, key := range slices.SortedFunc(maps.Keys(t.statuses), desired.CompareKeys) {
		for _, row := range t.statuses[key].Rows() {
			r.Entries = append(r.Entries, report.Entry{Row: row, Owner: t.owner})
		}
		if lacks := rollbackLacks(t.statuses[key]); lacks != "" {
			rollingBack = append(rollingBack, r.Name(key)+": rolling back: "+lacks)
		}
	}
	t.progress = r.AwaitRevisions(t.revisions)
	// A failed component does not end the run, because no other process would finish the remaining rollouts.
	t.pending = slices.Concat(t.progress.Pending, rollingBack)
	if t.finished = len(t.pending) == 0; t.finished {
		t.finish()
	}
}

// showPending updates the display once a second, because OLM changes phases faster than anyone can read.
func (t *tracker) showPending() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var showing sync.WaitGroup
	showing.Go(func() {
		defer t.display.Show(nil)
		_ = wait.PollUntilContextCancel(ctx, time.Second, false, func(context.Context) (bool, error) {
			t.mu.Lock()
			pending := t.pending
			t.mu.Unlock()
			t.display.Show(pending)
			return false, nil
		})
	})
	return func() {
		cancel()
		showing.Wait()
	}
}

// rollbackLacks says what a rolled-back component still needs to run the earlier revision, or returns "".
func rollbackLacks(status state.Status) string {
	if !isRolledBack(status) {
		return ""
	}
	lacks := "the earlier revision is not in force yet"
	for _, s := range status.CSVs {
		if s.Revision == "" || s.Revision == status.Offered {
			continue
		}
		if lacks = health.Unhealthy(s.Conditions); lacks == "" {
			break
		}
	}
	return lacks
}

func (t *tracker) result() report.Progress {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.progress
}

// stepSink shows the controllers' log as the steps that they take. It shows a line once, however often it is logged.
type stepSink struct {
	display *printer.Progress
	shown   sync.Map
}

func (*stepSink) Init(logr.RuntimeInfo)            {}
func (*stepSink) Enabled(level int) bool           { return level == 0 }
func (s *stepSink) WithValues(...any) logr.LogSink { return s }
func (s *stepSink) WithName(string) logr.LogSink   { return s }

func (s *stepSink) Info(_ int, message string, keysAndValues ...any) {
	values := map[any]string{}
	for pair := range slices.Chunk(keysAndValues, 2) {
		values[pair[0]] = fmt.Sprint(pair[len(pair)-1])
	}
	// A line with a reason describes a condition, and the pending lines already show conditions.
	if values["reason"] == "" {
		subject := cmp.Or(values["object"], values["name"], values["csv"], values["component"])
		s.show(text.Join(": ", cmp.Or(values["did"], message), subject, cmp.Or(values["cause"], values["why"])))
	}
}

func (s *stepSink) Error(err error, message string, _ ...any) {
	if !errors.Is(err, context.Canceled) {
		s.show(fmt.Sprintf("warning: %s: %v", message, err))
	}
}

func (s *stepSink) show(line string) {
	if _, known := s.shown.LoadOrStore(line, true); !known {
		s.display.Step(line)
	}
}
