package engine

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/platform"
	"github.com/psm-project/psm/pkg/internal/text"
)

// writing is the enforcer's memory of what it asked of the server and what came of it.
type writing struct {
	built build
	// sent and stored are a desired CSV and what the server made of it. A live CSV that equals either is in sync.
	sent, stored *v1alpha1.ClusterServiceVersion
	// serverChanges lists where those two differ.
	serverChanges string
	// compared is set after this process's first comparison.
	compared bool
	// heldDrift is set when someone edited the CSV while psm was holding back.
	heldDrift bool
	fights    drift.Fights
}

// build is a desired CSV, kept for as long as its inputs are the same.
type build struct {
	component *desired.Revision
	platform  platform.Platform
	csv       *v1alpha1.ClusterServiceVersion
	digest    string
	// written is the resourceVersion that psm's last write of it got.
	written string
}

// wish is the CSV to write, beside the live one, which is nil if there is none.
type wish struct {
	csv  *v1alpha1.ClusterServiceVersion
	live *drift.Live
}

// difference is a pending write.
type difference struct {
	paths, writers []string
	// report leads to target. Both are nil if the CSV is missing.
	report *drift.Report
	target *v1alpha1.ClusterServiceVersion
	// repair is set when the live CSV moved, and not the manifest or the cluster's topology.
	repair bool
}

const wholeCSV = "the whole CSV (deleted)"

func (p *pass) desire() (wish, *outcome) {
	facts, err := p.view.platformFor(p.component)
	if err != nil {
		return wish{}, unreadable("the cluster's configuration", err)
	}
	if p.built.component != p.component || !reflect.DeepEqual(p.built.platform, facts) {
		if p.built, err = p.build(facts); err != nil {
			return wish{}, outOfSync(health.ManifestInvalid, "%v", err)
		}
	}
	if p.csv == nil {
		return wish{csv: p.built.csv}, nil
	}
	if p.csv.ResourceVersion == p.built.written {
		return wish{}, p.inSync() // the watch has brought psm's own write
	}
	want := wish{live: p.csv.Live()}
	if want.csv, err = want.live.Keep(p.built.csv, p.Ignore.For(p.key)); err != nil {
		return wish{}, outOfSync(health.WriteFailed, "%v", err)
	}
	if p.Observe {
		want.csv = desired.WithLabelsOf(want.csv, p.csv.Labels) // it never writes its own
	}
	return want, nil
}

func (p *pass) build(facts platform.Platform) (build, error) {
	csv, err := p.component.Build(facts, p.Owner.Labels())
	if err != nil {
		return build{}, err
	}
	hash := sha256.New()
	if err := json.NewEncoder(hash).Encode(csv); err != nil {
		return build{}, fmt.Errorf("%s: %w", p.component.Source, err)
	}
	return build{component: p.component, platform: facts, csv: csv, digest: hex.EncodeToString(hash.Sum(nil)[:12])}, nil
}

// compare returns nil when the live CSV is in sync.
func (p *pass) compare(ctx context.Context, want wish) (*difference, *outcome) {
	first := !p.compared
	p.compared = true
	if want.live == nil {
		return &difference{paths: []string{wholeCSV}, writers: []string{drift.UnknownWriter}, repair: p.record.UID != ""}, nil
	}
	if want.live.Matches(want.csv) {
		return nil, nil
	}
	// A write would show what the server makes of the manifest. Where there has been none, a dry run does.
	if known := p.sent != nil && drift.Same(p.sent, want.csv); !known && (first || p.held()) {
		stored, err := p.cluster.Preview(ctx, want.live, want.csv)
		if apierrors.IsConflict(err) {
			p.compared = !first
			return nil, p.staleRead(err)
		}
		if err != nil {
			stored = want.csv
		}
		p.learn(want.csv, stored)
	}
	target := want.csv
	if p.sent != nil && drift.Same(p.sent, want.csv) {
		target = p.stored
	}
	if target != want.csv && want.live.Matches(target) {
		return nil, nil
	}
	report, err := want.live.Compare(want.live.Forced(target))
	if err != nil {
		return nil, outOfSync(health.WriteFailed, "%v", err)
	}
	d := &difference{paths: report.Paths(), writers: report.Writers(), report: report, target: target}
	d.repair = p.record.Applied == p.built.digest || p.heldDrift || (p.record.Applied == "" && d.writers[0] != drift.UnknownWriter)
	return d, nil
}

// learn remembers what the server made of a desired CSV, and says once where that differs.
func (p *pass) learn(sent, stored *v1alpha1.ClusterServiceVersion) {
	before := p.serverChanges
	p.sent, p.stored, p.serverChanges = sent, sent, ""
	if drift.Same(sent, stored) {
		return
	}
	p.stored = stored
	if report, err := (&drift.Live{CSV: sent}).Compare(stored); err == nil {
		p.serverChanges = text.List(report.Paths(), maxListedPaths)
	}
	if p.serverChanges != before {
		p.log.Info("The API server changes the manifest by a default, pruning or a webhook; that is not drift", "paths", p.serverChanges)
	}
}

func (p *pass) staleRead(err error) *outcome {
	p.stale = true
	return &outcome{err: err}
}

const maxListedPaths = 6

func (d *difference) String() string {
	return fmt.Sprintf("%s, changed by %s", text.List(d.paths, maxListedPaths), strings.Join(d.writers, " and "))
}

func (p *pass) drifted(d *difference) *outcome {
	switch {
	case p.csv == nil:
		return outOfSync(health.Drifted, "the CSV does not exist")
	case !d.repair:
		return outOfSync(health.Drifted, "differs from the manifest at %s", text.List(d.paths, maxListedPaths))
	}
	p.heldDrift = true
	return outOfSync(health.Drifted, "differs from the manifest at %s", d)
}

// inSync ends a pass that found, or left, the CSV as it should be.
func (p *pass) inSync() *outcome {
	if p.finding.uid != p.csv.UID || p.finding.generation < p.csv.Generation {
		p.finding.uid, p.finding.generation = p.csv.UID, p.csv.Generation
	}
	p.record.Applied, p.heldDrift = p.built.digest, false
	if !p.Observe {
		p.record.UID = p.csv.UID
	}
	if stop := p.fighting(); stop != nil {
		return stop
	}
	if fault := p.set.SourceError(p.component.Source); fault != "" {
		return outOfSync(health.ManifestInvalid, "the last good version is in force: %s", fault)
	}
	if p.serverChanges != "" {
		return &outcome{verdict: health.Yes(health.AsExpected, "the API server changes "+p.serverChanges)}
	}
	return &outcome{verdict: health.Yes(health.AsExpected, "")}
}
