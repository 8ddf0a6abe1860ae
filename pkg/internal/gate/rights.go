package gate

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/rights"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/snapshot"
	"github.com/psm-project/psm/pkg/internal/state"
)

var _ = register(gate{stage: stageRights, check: newRights})

// newRights holds nothing. It tells the later gates and the history which rights an upgrade gains.
func newRights(ctx context.Context, c *Checker, candidate *Candidate) (rollout.Check, error) {
	if candidate.Rollback {
		return pass()
	}
	if running, exists := c.running(ctx, candidate); exists {
		candidate.NewRights = c.gained(ctx, running, candidate)
	}
	return pass()
}

// Rights is for psm diff, which shows the offer's new rights whatever the gates say, and all the rights of a first install.
// The record has the offer in force.
func (c *Checker) Rights(ctx context.Context, s *snapshot.Snapshot, record state.Record, predecessor string) (lines []string, isFirstInstall bool) {
	revision := s.Offer.Revision
	candidate := &Candidate{
		Snapshot: s, Target: apply.Target{Snapshot: s, Record: record, Revision: revision}, Live: s.Live(revision.CSV.Name), Replaced: s.Live(predecessor),
	}
	running, exists := c.running(ctx, candidate)
	return c.gained(ctx, running, candidate), !exists
}

func (c *Checker) gained(ctx context.Context, running rights.Operator, candidate *Candidate) []string {
	revision, cluster := candidate.Target.Revision, clusterRBAC{ctx: ctx, client: c.Client}
	if revision.Permanent && !candidate.Snapshot.Options.DryRun {
		cluster.err = errors.New("the package server's start waits for no request")
	}
	next := rights.Operator{Revision: revision, Targets: c.targetsOf(candidate, revision)}
	if running.Revision != nil {
		running.Targets = c.targetsOf(candidate, running.Revision)
	}
	return rights.Gained(running, next, cluster)
}

// targetsOf returns nil if the target namespaces are not known.
func (c *Checker) targetsOf(candidate *Candidate, revision *desired.Revision) []string {
	target := candidate.Target
	target.Revision = revision
	targets, _ := apply.TargetsUnder(target, c.Cluster.Workloads.Groups.In(revision.CSV.Namespace)) // a later gate reports a group that cannot be decoded
	return targets
}

// running returns the revision in force, or else the live CSV that psm would take over. For a first install there is neither.
func (c *Checker) running(ctx context.Context, candidate *Candidate) (running rights.Operator, exists bool) {
	live := runningCSV(candidate)
	// The package server's start does not wait for its stored revision, which has nothing but the CSV.
	if !candidate.Target.Revision.Permanent || live == nil {
		entry, revision, err := c.installed(ctx, candidate)
		if revision != nil {
			return rights.Operator{Revision: revision}, true
		} else if entry != nil {
			running.Err = cmp.Or(err, errors.New("its content is not stored"))
		}
	}
	if live == nil {
		return running, running.Err != nil
	}
	revision, err := c.revisionOf(ctx, live)
	return rights.Operator{Revision: revision, CSVOnly: revision != nil, Err: cmp.Or(running.Err, err)}, true
}

// runningCSV also finds a version that the candidate may not replace yet, such as a Subscription's.
func runningCSV(candidate *Candidate) *observe.CSV {
	for _, csv := range []*observe.CSV{candidate.Live, candidate.Replaced} {
		if csv != nil && !csv.Copied {
			return csv
		}
	}
	for _, csv := range candidate.Snapshot.CSVs {
		if snapshot.Serves(csv) && csv.Version.Related(candidate.Target.Revision.Version()) {
			return csv
		}
	}
	return nil
}

func (c *Checker) revisionOf(ctx context.Context, csv *observe.CSV) (*desired.Revision, error) {
	var live *drift.Live
	if csv.HasBody() {
		live = csv.Live()
	} else {
		stored := kube.Unstructured(kube.CSVKind, csv.Key())
		if err := c.Client.Get(ctx, csv.Key(), stored); err != nil {
			return nil, err
		}
		spec, err := json.Marshal(stored.Object["spec"])
		if err != nil {
			return nil, err
		}
		live = drift.Decode(csv.ObjectMeta, spec)
	}
	if !live.Decoded() {
		return nil, fmt.Errorf("the spec of %s cannot be decoded", csv.Name)
	}
	return &desired.Revision{CSV: live.CSV}, nil
}

// clusterRBAC reads roles and bindings for one comparison. With an err, it sends no request.
type clusterRBAC struct {
	ctx    context.Context
	client *kube.Client
	err    error
}

func (c clusterRBAC) Get(ref desired.Ref) (*rights.Object, error) {
	if c.err != nil {
		return nil, c.err
	}
	live := kube.Unstructured(ref.GroupVersionKind(), ref.Key())
	if found, err := c.client.Find(c.ctx, ref.Key(), live); !found {
		return nil, err
	}
	return kube.Fields[rights.Manifest](live).Object(ref.Kind), nil
}

func (c clusterRBAC) List(kind string) (objects []*rights.Object, _ error) {
	if c.err != nil {
		return nil, c.err
	}
	const pageSize = 500
	for next := ""; ; {
		page := &unstructured.UnstructuredList{}
		page.SetGroupVersionKind(rbacv1.SchemeGroupVersion.WithKind(kind + "List"))
		if err := c.client.List(c.ctx, page, client.Limit(pageSize), client.Continue(next)); err != nil {
			return nil, err
		}
		for i := range page.Items {
			objects = append(objects, kube.Fields[rights.Manifest](&page.Items[i]).Object(kind))
		}
		if next = page.GetContinue(); next == "" {
			return objects, nil
		}
	}
}
