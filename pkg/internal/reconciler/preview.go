package reconciler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/preflight"
	"github.com/psm-project/psm/pkg/internal/prune"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/store"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// Preview is what a Reconciler would do with one component, if nothing paused it.
type Preview struct {
	Component, CSV desired.Key
	// Replaces is the installed version, if the CSV is a new one that takes its place.
	Replaces string
	// ReplacedBy is someone else's successor. If there is one, nothing else is filled in.
	ReplacedBy string
	// Refusal says why the manifests' revision would not be put in force.
	Refusal string
	// Differences are in the order of the writes, so the CSV's is the last.
	Differences []Difference
	// Rolls has the Deployments whose pods would be replaced.
	Rolls    []string
	Removals []Removal
	// Unverified has the dry runs and checks that failed, and Uncompared the objects that cannot be read.
	Unverified, Uncompared []error
}

// Removal is an object that the manifests no longer have.
type Removal struct {
	desired.Ref
	// Kept says why it stays. It is empty if the object would be deleted.
	Kept string
}

// Previewer takes a Reconciler's decisions on one look at the cluster. It writes nothing but dry runs.
type Previewer struct {
	// AnyInstance takes the instance that a live CSV's labels name for the right one.
	AnyInstance bool

	r *Reconciler
}

// NewPreviewer reads the instance's state, and what the components in it and in set need.
func NewPreviewer(ctx context.Context, c *kube.Client, options Options, set *desired.Set) (*Previewer, error) {
	stored, err := store.Open(ctx, watch.NewSnapshot(ctx, emptyIfForbidden{c}), c, options.Owner)
	if stored == nil {
		return nil, err // the parts that cannot be decoded are left out, as by a controller
	}
	cluster, err := NewCluster(watch.NewSnapshot(ctx, c), c, ClusterOptions{
		Owner: options.Owner, Enforced: func(desired.Key) bool { return true }, Queue: &watch.Source[desired.Key]{}, QueueAll: func() {}, Writes: &kube.Activity{},
	})
	if err != nil {
		return nil, err
	}
	var known []desired.Known
	namespaces := set.Namespaces()
	for _, record := range stored.Records.All() {
		known, namespaces = append(known, record.Known()), append(namespaces, record.Namespace)
	}
	slices.Sort(namespaces)
	cluster.Use(set, options.Topology != "", slices.Compact(namespaces))
	components := desired.Gather(set, known)
	return &Previewer{r: &Reconciler{Options: options, Components: func() *desired.Components { return components }, Cluster: cluster, Store: stored}}, nil
}

// emptyIfForbidden lets someone who may read only the CSVs compare them with manifests.
type emptyIfForbidden struct{ client.WithWatch }

func (c emptyIfForbidden) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	if err := c.WithWatch.List(ctx, list, options...); !apierrors.IsForbidden(err) {
		return err
	}
	return nil
}

// Components has the manifests under the names that the instance knows them by.
func (p *Previewer) Components() *desired.Components { return p.r.Components() }

// Preview compares the cluster with a component's manifest, or with its stored revision if it has none.
func (p *Previewer) Preview(ctx context.Context, key desired.Key) (preview *Preview, err error) {
	// OLM writes to a CSV several times a second while it installs it.
	backoff := wait.Backoff{Steps: 8, Duration: 10 * time.Millisecond, Factor: 2}
	err = retry.OnError(backoff, func(err error) bool { return errors.Is(err, apply.ErrStale) }, func() error {
		preview, err = p.preview(ctx, key)
		return err
	})
	return preview, asCaller(err)
}

// ErrCallerCannotRead marks what a Previewer could not read. The controller has credentials of its own, and may well see it.
var ErrCallerCannotRead = errors.New("with your credentials, this command cannot read")

// asCaller restates the condition of a controller that cannot read, and passes any other error on.
func asCaller(err error) error {
	if stop, ok := errors.AsType[*unreadableError](err); ok {
		return fmt.Errorf("%w %s", ErrCallerCannotRead, stop.what)
	}
	return err
}

// observe returns a scope that is held, which has every comparison made by a dry run, and no write decided on.
func (p *Previewer) observe(ctx context.Context, key desired.Key) (*scope, error) {
	p.r.memories.forget(key)
	s := p.r.newScope(ctx, key)
	s.held = true
	if err := p.r.observe(ctx, s); err != nil {
		return nil, err
	}
	if p.AnyInstance {
		s.memory.claims = nil
		for i := range s.facts.CSVs {
			s.facts.CSVs[i].Instance = ""
		}
	}
	return s, nil
}

func (p *Previewer) preview(ctx context.Context, key desired.Key) (*Preview, error) {
	s, err := p.observe(ctx, key)
	if err != nil {
		return nil, err
	}
	preview := &Preview{Component: key}
	switch {
	case s.offer != nil:
		p.choose(ctx, s, preview)
	case s.target() == nil:
		return nil, errors.New("psm has stored no revision of it")
	default:
		if s.revision, err = p.r.revisionInForce(ctx, s, s.facts.Record); err != nil {
			return nil, err
		}
		s.plan = rollout.Decide(s.facts)
	}
	preview.CSV = s.revision.Key()
	if live := s.live(preview.CSV.Name); live != nil && live.Copied {
		return nil, fmt.Errorf("%s is OLM's copy of a CSV in another namespace, which psm never writes", preview.CSV)
	}
	if entry := s.facts.Record.CSV(preview.CSV.Name); entry != nil && entry.ReplacedBy != "" && s.plan.Action != rollout.RepairCSV {
		return &Preview{Component: key, CSV: preview.CSV, ReplacedBy: entry.ReplacedBy}, nil
	}
	if err := p.compareObjects(ctx, s, preview); err != nil {
		return nil, err
	}
	if err := p.compareCSV(ctx, s, preview); err != nil {
		return nil, err
	}
	if s.offer != nil && preview.Refusal == "" {
		preview.Removals = p.obsoleteObjects(ctx, s, preview, prune.DeletionCandidate{SourcesIncomplete: s.inventoryDoubt()})
	}
	if preview.Replaces != "" {
		p.pairRights(ctx, s, preview)
	}
	return preview, nil
}

// choose leaves the offer in the scope even if it would be refused, since its author wants to see the change too.
func (p *Previewer) choose(ctx context.Context, s *scope, preview *Preview) {
	s.revision = s.offer
	if err := p.r.checkOffer(s); err != nil {
		preview.Refusal = err.Error()
		return
	}
	p.r.addPolicy(s)
	choice := rollout.Choose(s.facts, s.now)
	if choice.Switch == nil {
		s.facts.Record, s.refusal = choice.Record, choice.Refusal
		preview.Refusal = offerVerdict(s).Message
		if target := s.target(); preview.Refusal == "" && target != nil {
			s.plan = rollout.Decide(s.facts)
		} else if target != nil {
			s.plan.Predecessor = target.CSV
		}
		if s.plan.Action == rollout.Hold || s.plan.Action == rollout.GiveWay {
			preview.Refusal = s.plan.Condition.Message
		}
		return
	}
	err := p.r.preflight(ctx, s, s.offer, choice.Switch)
	// It is the caller who has been forbidden something, which says nothing of the controller.
	if refused, isRefusal := errors.AsType[*preflight.RefusalError](err); isRefusal {
		if err = refused.Unwrap(); !apierrors.IsForbidden(err) {
			preview.Refusal, err = refused.Message, nil
		}
	}
	if err != nil {
		preview.Unverified = append(preview.Unverified, fmt.Errorf("cannot tell whether psm would refuse %s: %w", s.offer.Key(), asCaller(err)))
	}
	installed := s.target()
	s.facts.Record, s.plan = choice.Switch.Record, choice.Switch.Plan
	if s.plan.Predecessor == "" && installed != nil {
		s.plan.Predecessor = installed.CSV
	}
}

// Retirements previews the components that the instance has a record of, and the manifests no longer have.
func (p *Previewer) Retirements(ctx context.Context) (previews []*Preview, _ error) {
	records := p.r.Store.Records.All()
	slices.SortFunc(records, func(a, b state.Record) int { return desired.CompareKeys(a.Key(), b.Key()) })
	var failures []error
	for _, record := range records {
		if p.Components().Component(record.Key()) != nil {
			continue
		}
		s, err := p.observe(ctx, record.Key())
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", record.Key(), asCaller(err)))
		} else if !s.wanted() && s.source() != desired.EmbeddedSource {
			previews = append(previews, p.retirement(ctx, s))
		}
	}
	return previews, errors.Join(failures...)
}

func (p *Previewer) retirement(ctx context.Context, s *scope) *Preview {
	preview := &Preview{Component: s.key, CSV: s.csvKey(s.subject())}
	candidate := prune.DeletionCandidate{SourcesIncomplete: s.manifests.SourcesIncomplete(s.source())}
	for _, csv := range s.csvs {
		if p.r.isOurs(s, csv) {
			candidate = p.r.retireeOf(s, csv)
			preview.Removals = append(preview.Removals, Removal{csvRef(csv.Key()), candidate.Decide(p.r.Prune, s.now).KeepReason})
		}
	}
	if candidate.Decide(p.r.Prune, s.now).KeepReason == "" && !p.r.isHandedOver(s) {
		preview.Removals = append(preview.Removals, p.obsoleteObjects(ctx, s, preview, candidate)...)
	}
	return preview
}

func (p *Previewer) obsoleteObjects(ctx context.Context, s *scope, preview *Preview, candidate prune.DeletionCandidate) []Removal {
	candidate.Namespace, candidate.Paused = s.key.Namespace, s.pause != nil
	keepReason := candidate.Decide(p.r.Prune, s.now).KeepReason
	remover := apply.Remover{Client: p.r.Cluster.Client, Record: s.facts.Record, CRDs: prune.KeepCRDs}
	var removals []Removal
	for _, item := range s.obsolete(s.facts.Record) {
		switch removal, err := remover.Plan(ctx, item); {
		case err != nil:
			preview.Uncompared = append(preview.Uncompared, err)
		case !removal.Gone() && removal.Fate != prune.Leave:
			removals = append(removals, Removal{item.Ref, cmp.Or(removal.Why, keepReason)})
		}
	}
	return removals
}

func csvRef(key desired.Key) desired.Ref {
	return desired.Ref{Group: kube.CSVKind.Group, Version: kube.CSVKind.Version, Kind: kube.CSVKind.Kind, Namespace: key.Namespace, Name: key.Name}
}
