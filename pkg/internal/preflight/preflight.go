// Package preflight checks a new revision against the cluster before the first write. It changes nothing.
package preflight

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/state"
)

// RefusalError says what rules a revision out, and the way out. Any other error says nothing about the revision.
type RefusalError struct {
	Message string
	// cause is the server's answer, if that was the refusal.
	cause error
}

func (r *RefusalError) Error() string { return r.Message }
func (r *RefusalError) Unwrap() error { return r.cause }

func refuse(format string, args ...any) error {
	err := fmt.Errorf(format, args...)
	return &RefusalError{Message: err.Error(), cause: errors.Unwrap(err)}
}

// Checker has what the checks read.
type Checker struct {
	Client    *kube.Client
	CSVs      *apply.CSVs
	Objects   *apply.Objects
	Workloads *observe.Workloads
}

// Candidate is a revision that is about to be put in force.
type Candidate struct {
	Revision *desired.Revision
	// CSV is the revision's, as it would be written.
	CSV *v1alpha1.ClusterServiceVersion
	// Record is as it would be stored. Check marks the objects in its inventory that it finds to be someone else's.
	Record state.Record
	// Live is the CSV of that name, and Predecessor the one that it would replace. Either may be nil.
	Live, Predecessor    *observe.CSV
	Adopt, AllowDowntime bool
	// Installed is the revision in force, or nil.
	Installed *desired.Revision
	// CRD says how one of the revision's CRDs would be written.
	CRD func(*desired.Object) apply.CRDTarget
	// Rival names the component that has the better right to an object which both want with other content, if any.
	Rival func(*desired.Object) string
}

// Check returns a *RefusalError, or the error that kept it from checking. A lone CSV that replaces nothing costs no request.
func (c *Checker) Check(ctx context.Context, candidate *Candidate) error {
	isBundle, replaces := candidate.Revision.Bundle != nil, candidate.Live == nil && candidate.Predecessor != nil
	for _, check := range []struct {
		applies bool
		run     func(context.Context, *Candidate) error
	}{
		{!candidate.AllowDowntime, c.selectors},
		{isBundle || replaces, c.subscriptions},
		{isBundle || replaces, c.operatorGroup},
		{replaces, c.upgradeable},
		{replaces, c.successorRequirements},
		{isBundle, c.objects},
		{isBundle || replaces, c.csv},
	} {
		if !check.applies {
			continue
		}
		if err := check.run(ctx, candidate); err != nil {
			return refusedByServer(err)
		}
	}
	return nil
}

// refusedByServer tells the server's condition on an object from a fault that passes.
func refusedByServer(err error) error {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	switch {
	case !answered:
		return err
	case apierrors.IsForbidden(err):
		return refuse("%w; for a bundle, psm needs the rights of the install's component bundles", err)
	case apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsRequestEntityTooLargeError(err) || isSchemaError(status):
		return refuse("%v; correct or patch the manifest", err)
	}
	return err
}

func (c *Checker) selectors(_ context.Context, candidate *Candidate) error {
	for _, wanted := range candidate.Revision.Deployments() {
		live := c.Workloads.Deployment(desired.Key{Namespace: candidate.CSV.Namespace, Name: wanted.Name})
		ours := live != nil && (candidate.Record.CSV(live.Owner) != nil || (candidate.Predecessor != nil && live.Owner == candidate.Predecessor.Name))
		if ours && !equality.Semantic.DeepEqual(live.Selector, wanted.Spec.Selector) {
			return refuse("the selector of Deployment %s changes, so it must be deleted, and no pod would run meanwhile; "+
				"to go on, run psm with --allow-downtime, or set spec.rollout.allowDowntime in the Bundle", wanted.Name)
		}
	}
	return nil
}

func (c *Checker) subscriptions(ctx context.Context, candidate *Candidate) error {
	subscriptions, err := observe.ListSubscriptions(ctx, c.Client, candidate.CSV.Namespace)
	for _, s := range subscriptions {
		installed := s.InstalledCSV == candidate.CSV.Name || (candidate.Predecessor != nil && s.InstalledCSV == candidate.Predecessor.Name)
		if installed || (candidate.Revision.Bundle != nil && s.Package == candidate.Revision.Package) {
			return refuse("Subscription %s manages this operator; delete the Subscription, which leaves the operator running", s.Name)
		}
	}
	return unlessUnknowable(err)
}

// unlessUnknowable lets a check pass that psm lacks the right or the API for. OLM still makes it.
func unlessUnknowable(err error) error {
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func (c *Checker) operatorGroup(ctx context.Context, candidate *Candidate) error {
	groups := c.Workloads.Groups.In(candidate.CSV.Namespace)
	switch {
	case len(groups) == 0:
		return nil
	case len(groups) > 1:
		return refuse("namespace %s has %d OperatorGroups, and OLM fails every CSV there; delete all but one", groups[0].Namespace, len(groups))
	}
	group, own := groups[0], candidate.Revision.OperatorGroup()
	if own == nil || !group.IsOnlyOf(candidate.Record.Key()) {
		if err := candidate.Revision.FitsGroup(group.Targets); err != nil && group.Targets != nil {
			return refuse("OperatorGroup %s does not fit: %v", group.Name, err)
		}
		return nil
	}
	targets, err := apply.TargetsOf(own)
	if err != nil || group.Has(targets) {
		return err
	}
	others, err := apply.OtherCSVs(ctx, c.Client, candidate.Record)
	if others > 0 {
		return refuse("OperatorGroup %s would get other target namespaces, and %d other CSVs use it; give the bundle a namespace of its own", group.Name, others)
	}
	return err
}

// upgradeable reads the condition as OLM does, which would strand the predecessor and then hold the successor for it.
func (c *Checker) upgradeable(ctx context.Context, candidate *Candidate) error {
	live := kube.Unstructured(kube.OperatorConditionKind, candidate.Predecessor.Key())
	if found, err := c.Client.Find(ctx, candidate.Predecessor.Key(), live); !found {
		return unlessUnknowable(err)
	}
	condition, overridden := upgradeableIn(live, "spec", "overrides"), true
	if condition == nil {
		condition, overridden = upgradeableIn(live, "status", "conditions"), false
	}
	switch {
	case condition == nil:
		return nil
	case condition.Status == metav1.ConditionFalse:
		return refuse("%s says that it is not Upgradeable: %s; psm waits, unless you set spec.overrides in its OperatorCondition", live.GetName(), condition.Message)
	case !overridden && condition.ObservedGeneration != live.GetGeneration():
		return fmt.Errorf("the Upgradeable condition of %s is out of date", live.GetName())
	}
	return nil
}

func upgradeableIn(object *unstructured.Unstructured, part, field string) *metav1.Condition {
	items, _, _ := unstructured.NestedSlice(object.Object, part, field)
	conditions := kube.Fields[struct {
		Items []metav1.Condition `json:"items"`
	}](&unstructured.Unstructured{Object: map[string]any{"items": items}}).Items
	if at := slices.IndexFunc(conditions, func(c metav1.Condition) bool { return c.Type == "Upgradeable" }); at >= 0 {
		return &conditions[at]
	}
	return nil
}

func (c *Checker) csv(ctx context.Context, candidate *Candidate) error {
	if live := candidate.Live; live != nil && !candidate.Adopt {
		if _, labelled := desired.OwnerOf(live.Labels); !labelled && !equality.Semantic.DeepEqual(live.Live().CSV.Spec, candidate.CSV.Spec) {
			return refuseForeign("CSV " + live.Name)
		}
	}
	return unlessNamespaceMissing(c.CSVs.Try(ctx, candidate.CSV, candidate.Live))
}

// unlessNamespaceMissing is for `psm diff`, which does not create one.
func unlessNamespaceMissing(err error) error {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsNotFound(err) {
		if details := status.ErrStatus.Details; details != nil && details.Kind == "namespaces" {
			return nil
		}
	}
	return err
}
