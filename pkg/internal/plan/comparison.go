package plan

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/text"
)

// Comparison is how the cluster differs from the revision that a pass acts on.
type Comparison struct {
	// Revision is nil if none is in force, or if its content cannot be read.
	Revision *desired.Revision
	// Obstacle says why nothing was compared.
	Obstacle *rollout.Obstacle
	// Differences are in the order of the writes: the objects by phase, the CSV, and then its predecessor.
	Differences []Difference
	// Applied is the digest of the CSV as it should be, if that was compared.
	Applied string
	// Rival is a writer that psm is backing off from, and Contested the object that it keeps changing.
	Rival, Contested string
	Workloads        rollout.Workloads
	// Vanished has the objects of the inventory that Revision lacks, and that are known not to exist.
	Vanished []desired.Ref
	// PlatformErr is why psm cannot see whether OpenShift's configuration has changed.
	PlatformErr error
	Notes       []string
	RecheckAt   time.Time
}

// PhaseCSV is the phase of a Difference in a CSV. It is never stored.
const PhaseCSV desired.Phase = -1

// Difference is one object that is not as the revision has it, or that cannot be compared.
type Difference struct {
	Change
	rollout.Difference
	Phase    desired.Phase
	Obstacle *rollout.Obstacle
	// Terminating is set for an object that is being deleted.
	Terminating bool
	// KeptBy names another writer, whose content psm does not revert. NewRival names one that psm has just begun to back off from.
	KeptBy, NewRival string
	// Unverified is why the dry run failed. WantedCSV is set for a CSV.
	Unverified error
	WantedCSV  *v1alpha1.ClusterServiceVersion
	// Send makes the write, and returns what really changed. That has no Paths if a webhook has undone all of it.
	Send func(context.Context, rollout.Write) (Change, *rollout.Obstacle)
}

// Change is where one object differs, and who wrote those fields.
type Change struct {
	desired.Ref
	Paths, Writers []string
	// Report is nil if the object is missing.
	Report *drift.Report
	// Installed has the Deployments that OLM may have made of a CSV before psm updated the CSV.
	Installed []*health.Wanted
}

// CSVRef refers to a CSV.
func CSVRef(key desired.Key) desired.Ref {
	return desired.Ref{
		Group: v1alpha1.GroupName, Version: v1alpha1.GroupVersion, Kind: v1alpha1.ClusterServiceVersionKind, Namespace: key.Namespace, Name: key.Name,
	}
}

// IsCSV tells a CSV from a bundle's other objects.
func (c Change) IsCSV() bool { return c.Ref == CSVRef(c.Key()) }

// Object names the object for people. It is empty for a CSV.
func (c Change) Object() string {
	if c.IsCSV() {
		return ""
	}
	return c.String()
}

// Writer names all writers.
func (c Change) Writer() string { return strings.Join(c.Writers, " and ") }

// Fields lists the first paths.
func (c Change) Fields() string { return text.List(c.Paths, drift.ListedPaths) }

// Describe is for a difference that psm leaves as it is.
func (d Difference) Describe() string {
	if d.Missing {
		return cmp.Or(d.Object(), "the CSV") + " does not exist"
	}
	message := text.Join(" ", d.Object(), "differs from the manifest at", d.Fields())
	if d.IsDrift() {
		message += ", changed by " + d.Writer()
	}
	return message
}
