package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/cluster"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/text"
	"github.com/psm-project/psm/pkg/internal/work"
)

type enforcer struct{ *engine }

// Reconcile brings one CSV in line with its manifest, or finds out why it must not.
func (e *enforcer) Reconcile(ctx context.Context, key desired.Key) (time.Duration, error) {
	p := e.newPass(ctx, key)
	if p == nil {
		return 0, nil
	}
	result := p.run(ctx)
	p.conclude(ctx, result)
	return p.again, result.err
}

func (p *pass) run(ctx context.Context) *outcome {
	if stop := p.read(ctx); stop != nil {
		return stop
	}
	if p.component == nil {
		return p.retire(ctx)
	}
	if stop := p.mayEnforce(ctx); stop != nil {
		return stop
	}
	want, stop := p.desire()
	if stop != nil {
		return stop
	}
	difference, stop := p.compare(ctx, want)
	switch {
	case stop != nil:
		return stop
	case difference == nil:
		return p.inSync()
	case p.held():
		return p.drifted(difference)
	case p.backingOff(difference):
		return p.fighting()
	}
	return p.write(ctx, want, difference)
}

// pass is one turn of the enforcer on one key.
type pass struct {
	*engine
	*memory
	log logr.Logger
	now time.Time

	key desired.Key
	set *desired.Set
	// component is nil if the manifest is gone.
	component *desired.Revision
	csvs      *kube.Mirror[cluster.CSV]
	// csv is nil if there is none.
	csv *cluster.CSV
	// mirrored is the resourceVersion that the mirror has, which is empty if it has no CSV.
	mirrored string

	// record and finding start as the last pass left them, and go back on the board at the end.
	record  state.Component
	finding finding
	again   time.Duration
}

// memory is what the enforcer carries from one pass to the next. Losing it costs a request or two.
type memory struct {
	writing
	// stale is set when the mirror has proved wrong, and has the next pass read live.
	stale bool
	// overwritten is what the mirror had at psm's last write, until it moves on.
	overwritten  *string
	claim        claim
	manifestLost time.Time
}

// outcome ends a pass. Without a verdict, the last one stands.
type outcome struct {
	verdict health.Verdict
	// err asks for a retry with backoff.
	err error
}

// undecided ends a pass that a watch will start again.
func undecided() *outcome { return &outcome{} }

func outOfSync(reason health.Reason, format string, args ...any) *outcome {
	return &outcome{verdict: health.No(reason, fmt.Sprintf(format, args...))}
}

// unreadable ends a pass that lacks a mirrored fact. The mirror retries by itself.
func unreadable(what string, err error) *outcome {
	if errors.Is(err, kube.ErrNotRead) {
		return undecided()
	}
	return &outcome{verdict: health.Unknown(health.ClusterUnreadable, fmt.Sprintf("psm writes nothing until it can read %s: %v", what, err))}
}

func (e *enforcer) newPass(ctx context.Context, key desired.Key) *pass {
	namespace := e.view.namespace(key.Namespace)
	c, found := e.board.get(key)
	if !found || namespace == nil {
		return nil
	}
	set := e.view.manifests()
	return &pass{
		engine: e.engine, memory: c.memory, log: logr.FromContextOrDiscard(ctx).WithValues("csv", key.String()), now: time.Now(),
		key: key, set: set, component: set.Get(key), csvs: namespace.csvs, record: c.record, finding: c.finding,
	}
}

// read finds the pause and the CSV, with no request unless the mirror is known to be behind.
func (p *pass) read(ctx context.Context) *outcome {
	if err := p.view.pauses.Fault(); err != nil {
		return unreadable("ConfigMap "+state.PausesName, err)
	}
	if p.view.pauses.Err() != nil {
		return undecided() // a pause may have begun meanwhile
	}
	if p.finding.pause = p.view.pauses.Get(state.PausesName).Of(p.key, p.now); p.finding.pause != nil {
		p.recheckAt(p.finding.pause.Until)
	}
	switch err := p.csvs.Fault(); {
	case apierrors.IsNotFound(err):
		return outOfSync(health.PrerequisiteMissing, "the cluster does not serve ClusterServiceVersions; install OLM")
	case err != nil && (!errors.Is(err, kube.ErrNotRead) || !p.csvs.Listed()):
		return unreadable("CSVs", err)
	}
	if p.csv = p.csvs.Get(p.key.Name); p.csv != nil && !p.csv.Copied && !p.csv.HasBody() {
		if p.csvs.Err() == nil {
			p.csvs.Relist() // it was a mere neighbour until its manifest came
		}
		return undecided()
	}
	if !p.mirrorIsBehind() {
		return nil
	}
	live, err := p.cluster.GetCSV(ctx, p.key)
	// A deletion must come through the mirror, which first shows the successor that may have caused it.
	if err != nil || (live == nil && p.csv != nil) {
		return &outcome{err: err}
	}
	p.csv, p.stale = live, false
	return nil
}

// mirrorIsBehind spares psm a conflict with its own write, when a pass starts before the watch has brought that.
func (p *pass) mirrorIsBehind() bool {
	if p.csv != nil {
		p.mirrored = p.csv.ResourceVersion
	}
	if p.overwritten != nil && *p.overwritten != p.mirrored {
		p.overwritten = nil
	}
	return p.stale || p.overwritten != nil
}

// held reports whether psm has been told to leave the CSV alone.
func (p *pass) held() bool { return p.Observe || p.finding.pause != nil }

func (p *pass) recheckAt(at time.Time) { p.again = work.Sooner(p.again, at.Sub(p.now)) }

// conclude puts the pass's results on the board, and logs a verdict that is news.
func (p *pass) conclude(ctx context.Context, result *outcome) {
	if ctx.Err() != nil && result.err != nil {
		return
	}
	previous := p.finding.sync
	if result.verdict != (health.Verdict{}) {
		p.finding.sync = result.verdict
	}
	if p.component != nil {
		p.record.Source, p.record.Permanent = text.Line(p.component.Source, state.MaxMessage), p.record.Permanent || p.component.Permanent
	}
	p.board.update(p.key, func(c *card) {
		if c.finding.enforcing() != p.finding.enforcing() && p.Approval != "" {
			p.queues.resolve.Add(p.key) // it subscribes only for a CSV that is being enforced
		}
		c.finding = p.finding
		c.record.Source, c.record.Permanent, c.record.ReplacedBy = p.record.Source, p.record.Permanent, p.record.ReplacedBy
		c.record.UID, c.record.Applied, c.record.Repairs = p.record.UID, p.record.Applied, p.record.Repairs
	})
	p.queues.report.Add(p.key)

	switch v := p.finding.sync; {
	case v == previous || v.Status == metav1.ConditionTrue:
	case result.err != nil:
		p.log.Error(result.err, "Cannot enforce the CSV; retrying", "reason", v.Reason)
	default:
		p.log.Info("The CSV is not in sync", "reason", v.Reason, "detail", v.Message)
	}
}
