package engine

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/prune"
)

// retire deals with a CSV that has a record and no manifest.
func (p *pass) retire(ctx context.Context) *outcome {
	p.writing, p.finding.rival = writing{}, ""
	if fault := p.set.SourceError(p.record.Source); fault != "" {
		p.manifestLost = time.Time{}
		if p.record.ReplacedBy != "" {
			return outOfSync(health.Replaced, "replaced by %s, and its manifest cannot be read: %s", p.record.ReplacedBy, fault)
		}
		return outOfSync(health.ManifestInvalid, "nothing is enforced until the manifest can be read: %s", fault)
	}
	doubt := p.set.Doubt(p.record.Source)
	if !p.stillOurs() {
		if p.record.ReplacedBy != "" && doubt != "" {
			return outOfSync(health.Replaced, "replaced by %s", p.record.ReplacedBy) // the file may come back
		}
		p.board.removeUnless(p.key, func() bool { return p.view.manifests().Get(p.key) != nil })
		p.ownerChanged(p.key)
		return undecided()
	}
	reprieve := prune.Retiree{
		Namespace: p.key.Namespace, Doubt: doubt, Permanent: p.record.Permanent, Paused: p.finding.pause != nil,
		BeingReplaced: p.csv.BeingReplaced() || p.view.successor(p.key, p.csvs) != "", Terminating: p.csv.Status.Terminating,
	}.Reprieve(p.Policy)
	if reprieve != "" {
		p.manifestLost = time.Time{}
		return outOfSync(health.NotInManifests, "no longer in the manifests; %s", reprieve)
	}
	if p.manifestLost.IsZero() {
		p.manifestLost = p.now
	}
	if due := p.manifestLost.Add(p.PruneGrace); p.now.Before(due) {
		p.recheckAt(due)
		return outOfSync(health.NotInManifests, "no longer in the manifests; psm deletes it at %s", due.UTC().Format(time.RFC3339))
	}
	return p.delete(ctx)
}

// stillOurs needs both the record and the labels: labels can be copied, and another instance can take a CSV over.
func (p *pass) stillOurs() bool {
	if p.csv == nil || p.csv.Copied || p.csv.UID != p.record.UID {
		return false
	}
	owner, _ := desired.OwnerOf(p.csv.Labels)
	return owner == p.Owner
}

func (p *pass) delete(ctx context.Context) *outcome {
	if p.csvs.Err() != nil {
		return undecided() // a successor may have appeared unseen
	}
	err := p.cluster.DeleteCSV(ctx, p.csv)
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return p.staleRead(err)
	}
	if err != nil {
		return &outcome{verdict: health.No(health.NotInManifests, "no longer in the manifests; "+err.Error()), err: err}
	}
	p.metrics.deletions.WithLabelValues(v1alpha1.ClusterServiceVersionKind).Inc()
	p.log.Info("Deleted the CSV, because its manifest is gone", "source", p.record.Source)
	p.event(corev1.EventTypeNormal, eventRetired, "Deleted, because its manifest is gone: "+p.record.Source)
	return undecided()
}
