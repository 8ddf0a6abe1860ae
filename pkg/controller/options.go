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
	// Namespace holds the status and the pauses, the bundles, and the manifests that name no namespace. It is required.
	Namespace string
	// Instance tells this reconciler from others in the cluster. It is required, and must be a DNS label.
	Instance string
	// Manifests are the CSVs to enforce, and Bundles the whole operators. At least one of either is required.
	Manifests []*component.Manifest
	Bundles   []Bundle
	// GlobalNamespace has the catalogs that every namespace resolves against. If it is empty, only local ones count.
	GlobalNamespace string

	// Topology shapes the CSVs that follow one. If it is empty, the cluster's applies.
	Topology component.Topology
	// Ignore has rules as the command's --ignore takes them.
	Ignore []string
	// Observe has drift reported, and nothing written but the status and Events.
	Observe bool
	// Prune has what the manifests no longer have deleted, and what CSVs leave behind, after PruneGrace or a minute.
	Prune      bool
	PruneGrace time.Duration

	// Rollback has a revision that is not good within RolloutDeadline, or ten minutes, replaced by the last good one.
	Rollback        bool
	RolloutDeadline time.Duration
	// DeleteFailedSuccessor lets the reconciler delete a CSV that it created and that never succeeded.
	// Without it, a fix or a rollback under another CSV name waits for someone to do that.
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
	// Name is the component's. It defaults to the package's.
	Name string
	// TargetNamespaces are those that the operator watches. One empty name means all, and none leaves the choice to the CSV's install modes.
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
			log.Info("Corrected a manifest", "warning", warning)
		}
		revisions = append(revisions, revision)
	}
	set := desired.NewSet(revisions, desired.Sources{})
	if problems := set.Problems(); len(problems) > 0 {
		return nil, errors.New(problems[0])
	}
	return set, nil
}
