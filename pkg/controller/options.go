package controller

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/go-logr/logr"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/bundle"
	"github.com/psm-project/psm/pkg/internal/desired"
)

// Options says what to enforce, and under which name.
type Options struct {
	// Namespace is where the status and the pauses are stored. Bundles, and manifests without a namespace, are installed there. It is required.
	Namespace string
	// Instance distinguishes this reconciler from others in the cluster. It is required, and must be a DNS label.
	Instance string
	// Manifests are the CSVs to enforce, and Bundles the whole operators. At least one of either is required.
	Manifests []*component.Manifest
	Bundles   []Bundle
	// GlobalNamespace has the catalogs that every namespace resolves against. If it is empty, only a namespace's own catalogs count.
	GlobalNamespace string

	// Topology overrides the cluster's topology for the CSVs that adapt to it.
	Topology component.Topology
	// Ignore has rules in the syntax of the --ignore flag.
	Ignore []string
	// Observe reports drift without repairing it. Only the status and Events are written.
	Observe bool
	// Prune deletes what the manifests no longer have, and what deleted CSVs leave behind, after PruneGrace (a minute by default).
	Prune      bool
	PruneGrace time.Duration

	// Rollback returns to the last good revision when a new revision is not good within RolloutDeadline (ten minutes by default).
	Rollback        bool
	RolloutDeadline time.Duration
	// HealthyFor is how long a new revision must stay rolled out and healthy to be good (30 seconds by default).
	HealthyFor time.Duration
	// DeleteFailedSuccessor lets the reconciler delete a CSV that it created and that never succeeded.
	// Without it, a fix or a rollback under another CSV name waits until someone deletes that CSV.
	DeleteFailedSuccessor bool
	// AllowDowntime lets a rollout delete a Deployment whose selector changes.
	AllowDowntime bool
	// Adopt lets a bundle take over objects that exist with other content.
	Adopt bool
}

// Bundle is an operator's bundle in the registry+v1 format.
type Bundle struct {
	// FS has manifests/ and metadata/ at its root.
	FS fs.FS
	// Name is the component's name. It defaults to the package's name.
	Name string
	// TargetNamespaces are the namespaces that the operator watches. A single empty name means all. If unset, the CSV's install modes decide.
	TargetNamespaces []string
}

func (o Options) validate() error {
	switch {
	case len(o.Manifests)+len(o.Bundles) == 0:
		return errors.New("no manifest was given")
	case o.Topology != "" && o.Topology != component.HighlyAvailable && o.Topology != component.SingleReplica:
		return fmt.Errorf("the topology %q is neither %s nor %s", o.Topology, component.HighlyAvailable, component.SingleReplica)
	case o.PruneGrace < 0 || o.RolloutDeadline < 0:
		return errors.New("PruneGrace and RolloutDeadline must not be negative")
	case o.HealthyFor < 0:
		return errors.New("HealthyFor must not be negative")
	}
	return o.owner().Validate()
}

func (o Options) owner() desired.Owner {
	return desired.Owner{Namespace: o.Namespace, Instance: o.Instance}
}

func (o Options) set(log logr.Logger) (*desired.Set, error) {
	var revisions []*desired.Revision
	for i, manifest := range o.Manifests {
		if manifest == nil {
			return nil, fmt.Errorf("manifest %d is nil", i)
		}
		csv, err := manifest.Desired()
		if err != nil {
			return nil, err
		}
		revision, err := desired.New(manifest.Source(), csv, o.Namespace)
		if err != nil {
			return nil, err
		}
		revisions = append(revisions, revision)
	}
	for i, b := range o.Bundles {
		if b.FS == nil {
			return nil, fmt.Errorf("bundle %d has no FS", i)
		}
		revision, warnings, err := bundle.Read(fmt.Sprintf("Bundles[%d]", i), b.FS,
			bundle.Options{Name: b.Name, Namespace: o.Namespace, TargetNamespaces: b.TargetNamespaces})
		if err != nil {
			return nil, err
		}
		for _, warning := range warnings {
			log.Info("Corrected a manifest", "warning", warning.Text)
		}
		revisions = append(revisions, revision)
	}
	set := desired.NewSet(revisions, desired.Sources{})
	if problems := set.Problems(); len(problems) > 0 {
		return nil, errors.New(problems[0])
	}
	return set, nil
}
