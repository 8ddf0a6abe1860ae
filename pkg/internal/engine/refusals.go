package engine

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/state"
)

// unwatchedRecheck is how often psm looks again at what it does not watch: a copy, or another instance.
const unwatchedRecheck = 10 * time.Second

// mayEnforce returns the first reason to leave the CSV alone, or nil.
func (p *pass) mayEnforce(ctx context.Context) *outcome {
	p.manifestLost = time.Time{}
	if clash := p.set.Clash(p.key); clash != "" {
		return outOfSync(health.ManifestClash, "%s", clash)
	}
	if by := p.replacement(); by != "" {
		return outOfSync(health.Replaced, "replaced by %s, so psm no longer writes or creates it; remove its manifest", by)
	}
	switch {
	case p.csv == nil:
	case p.csv.Copied:
		p.stale = true // the mirror leaves out labelled copies
		p.recheckAt(p.now.Add(unwatchedRecheck))
		return outOfSync(health.CopiedCSV, "the live CSV is OLM's copy of one in another namespace, and psm never writes a copy")
	case p.csv.Status.Terminating:
		return outOfSync(health.Terminating, "the CSV is being deleted, and psm creates it again once it is gone; it waits for the finalizers %s",
			strings.Join(p.csv.Finalizers, ", "))
	}
	if stop := p.otherInstance(ctx); stop != nil {
		return stop
	}
	return p.prerequisites()
}

// replacement names the CSV that has taken this one's place, and records it.
func (p *pass) replacement() string {
	before := p.record.ReplacedBy
	if successor := p.view.successor(p.key, p.csvs); successor != "" {
		p.record.ReplacedBy = successor
	} else if p.csv != nil && !p.csv.Status.Terminating && !p.csv.BeingReplaced() {
		p.record.ReplacedBy = "" // it outlived its successor, or someone brought it back
	}
	if p.record.ReplacedBy != before {
		p.board.update(p.key, func(c *card) { c.record.ReplacedBy = p.record.ReplacedBy })
		p.view.resolveIn(p.key.Namespace)
		p.ownerChanged(p.key)
	}
	return p.record.ReplacedBy
}

// claim is another instance's mark on a CSV.
type claim struct {
	by    desired.Owner
	since time.Time
	// standing is set while psm gives way, so that removing the labels does not hand the CSV over.
	standing bool
}

// otherInstance gives way to a running instance whose labels the CSV carries, and takes over from one that is not running.
func (p *pass) otherInstance(ctx context.Context) *outcome {
	claimant, claimed := p.claim.by, p.claim.standing
	if p.csv != nil {
		if owner, labelled := desired.OwnerOf(p.csv.Labels); labelled {
			claimant, claimed = owner, owner != p.Owner
		}
	}
	if !claimed || p.Observe {
		p.claim = claim{}
		return nil
	}
	if claimant != p.claim.by {
		p.claim = claim{by: claimant, since: p.now}
	}
	standing, err := p.claimStands(ctx)
	if err != nil {
		stop := outOfSync(health.ClusterUnreadable,
			"cannot tell whether psm instance %s, which the CSV's labels name, is running; if it is not, remove the label %s: %v",
			claimant, component.LabelInstance, err)
		stop.err = err
		return stop
	}
	if p.claim.standing = standing; !standing {
		return nil
	}
	p.recheckAt(p.now.Add(unwatchedRecheck))
	return outOfSync(health.OtherInstance, "psm instance %s enforces this CSV; remove its manifest from one of the two", claimant)
}

func (p *pass) claimStands(ctx context.Context) (bool, error) {
	stored, err := p.cluster.ReadState(ctx, p.claim.by)
	if err != nil {
		return false, err
	}
	// An instance writes its status some time after the CSV, but takes its Lease before.
	other := &state.Instance{Controller: state.Controller{Namespace: p.claim.by.Namespace, Lease: p.claim.by.Lease()}}
	if len(stored.Instances) > 0 {
		other = stored.Instances[0]
	}
	if running, err := p.cluster.Running(ctx, other.Controller); err != nil || !running {
		return false, err
	}
	if at := slices.IndexFunc(other.Components, func(c state.Component) bool { return c.Key() == p.key }); at >= 0 {
		return health.Enforces(other.Components[at]), nil
	}
	return p.now.Sub(p.claim.since) < 2*unwatchedRecheck, nil
}

func (p *pass) prerequisites() *outcome {
	var missing []string
	for _, prerequisite := range p.component.Prerequisites {
		name, mirror := prerequisite.Kind+" "+prerequisite.Name, p.view.prerequisite(prerequisite)
		if err := mirror.Fault(); err != nil {
			return unreadable(name, err)
		}
		if mirror.Get(prerequisite.Name) == nil {
			missing = append(missing, name)
		}
	}
	if len(missing) > 0 {
		return outOfSync(health.PrerequisiteMissing, "waiting for OLM's %s", strings.Join(missing, ", "))
	}
	return nil
}
