package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/resolve"
)

// CSV is a stored ClusterServiceVersion. It is read-only.
//
// The Go type rejects values that the CRD admits, so the spec stays as JSON,
// and the other fields come from parts whose types the CRD guarantees.
type CSV struct {
	// ObjectMeta has only the identity, unless HasBody.
	metav1.ObjectMeta
	spec json.RawMessage

	Status    health.CSV
	Copied    bool
	Replaces  string
	Neighbour resolve.Neighbour
}

// HasBody reports whether Live and Templates can be used.
func (c *CSV) HasBody() bool { return c.spec != nil }

// Live decodes the CSV for comparing.
func (c *CSV) Live() *drift.Live { return drift.Decode(c.ObjectMeta, c.spec) }

// Templates returns what OLM should make of each deployment's pods, by deployment.
func (c *CSV) Templates() map[string]*health.Template {
	var spec struct {
		Install struct {
			Spec struct {
				Deployments []struct {
					Name string
					Spec struct{ Template corev1.PodTemplateSpec }
				}
			}
		}
	}
	if json.Unmarshal(c.spec, &spec) != nil {
		return nil
	}
	templates := map[string]*health.Template{}
	for _, d := range spec.Install.Spec.Deployments {
		templates[d.Name] = health.TemplateOf(&d.Spec.Template, c.Annotations)
	}
	return templates
}

// BeingReplaced reports whether OLM is moving to a successor.
func (c *CSV) BeingReplaced() bool {
	return c.Status.Phase == v1alpha1.CSVPhaseReplacing || c.Status.Phase == v1alpha1.CSVPhaseDeleting
}

type wireCSV struct {
	kube.Metadata
	Spec   json.RawMessage
	Status struct {
		Phase             v1alpha1.ClusterServiceVersionPhase
		Reason            v1alpha1.ConditionReason
		Message           string
		RequirementStatus []struct {
			Kind, Name string
			Status     v1alpha1.StatusReason
		}
	}
}

type wireAPIs struct {
	Owned []struct{ Name, Group, Version, Kind string }
}

func (w *wireCSV) reduce(withBody bool) *CSV {
	var spec struct {
		Replaces, Version                                string
		CustomResourceDefinitions, APIServiceDefinitions wireAPIs
	}
	_ = json.Unmarshal(w.Spec, &spec) // the CRD has checked these fields, and the rest is skipped
	c := &CSV{
		ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, Name: w.Name, UID: w.UID},
		Status:     health.CSV{Terminating: w.DeletionTimestamp != nil, Phase: w.Status.Phase},
		Copied:     w.Status.Reason == v1alpha1.CSVReasonCopied || v1alpha1.IsCopied(w),
		Replaces:   spec.Replaces,
		Neighbour:  resolve.Neighbour{Name: w.Name, Version: spec.Version, Package: w.packageName()},
	}
	for _, crd := range spec.CustomResourceDefinitions.Owned {
		_, group, _ := strings.Cut(crd.Name, ".")
		c.Neighbour.Owned = append(c.Neighbour.Owned, resolve.API{Group: group, Version: crd.Version, Kind: crd.Kind})
	}
	for _, service := range spec.APIServiceDefinitions.Owned {
		c.Neighbour.Owned = append(c.Neighbour.Owned, resolve.API{Group: service.Group, Version: service.Version, Kind: service.Kind})
	}
	if !withBody || c.Copied {
		return c
	}
	c.ObjectMeta, c.spec = w.ObjectMeta, w.Spec
	c.Status.Reason, c.Status.Message = w.Status.Reason, w.Status.Message
	for _, r := range w.Status.RequirementStatus {
		if r.Status != v1alpha1.RequirementStatusReasonPresent {
			c.Status.Unmet = append(c.Status.Unmet, fmt.Sprintf("%s %s (%s)", r.Kind, r.Name, r.Status))
		}
	}
	return c
}

// packageName reads OLM's record of the bundle that it installed the CSV from.
func (w *wireCSV) packageName() string {
	var record struct {
		Properties []struct {
			Type  string
			Value json.RawMessage
		}
	}
	_ = json.Unmarshal([]byte(w.Annotations["operatorframework.io/properties"]), &record) // most CSVs have none
	for _, property := range record.Properties {
		var value struct{ PackageName string }
		if property.Type == "olm.package" && json.Unmarshal(property.Value, &value) == nil {
			return value.PackageName
		}
	}
	return ""
}

// WatchCSVs mirrors a namespace's CSVs, OLM's labelled copies aside. Only those that withBody names are held whole.
func (c *Cluster) WatchCSVs(ctx context.Context, namespace string, withBody func(name string) bool, handlers kube.Handlers[CSV]) *kube.Mirror[CSV] {
	// A selector on psm's own label would go blind when someone removes that label.
	query := kube.Select[wireCSV](c.api, csvs, kube.Scope{Namespace: namespace, Labels: "!" + v1alpha1.CopiedLabelKey})
	return follow(ctx, "CSVs in "+namespace, query, handlers, func(w *wireCSV) *CSV { return w.reduce(withBody(w.Name)) })
}

// GetCSV reads a CSV live. It returns nil if there is none.
func (c *Cluster) GetCSV(ctx context.Context, key desired.Key) (*CSV, error) {
	w, err := kube.Get[wireCSV](ctx, c.api, csvs, key.Namespace, key.Name)
	if err != nil {
		return nil, fmt.Errorf("read CSV %s: %w", key, err)
	}
	if w == nil {
		return nil, nil
	}
	return w.reduce(true), nil
}

// ListCSVs reads a namespace's CSVs live, copies included, without their bodies.
func (c *Cluster) ListCSVs(ctx context.Context, namespace string) ([]*CSV, error) {
	var all []*CSV
	query := kube.Select[wireCSV](c.api, csvs, kube.Scope{Namespace: namespace})
	if _, err := query.List(ctx, func(w *wireCSV) { all = append(all, w.reduce(false)) }); err != nil {
		return nil, fmt.Errorf("list the CSVs in %s: %w", namespace, err)
	}
	return all, nil
}

// DeleteCSV deletes a CSV unless it has changed since it was read.
func (c *Cluster) DeleteCSV(ctx context.Context, csv *CSV) error {
	if err := c.api.Delete(ctx, csvs, csv); err != nil {
		return fmt.Errorf("delete CSV %s/%s: %w", csv.Namespace, csv.Name, err)
	}
	return nil
}

// follow starts a Mirror that runs until ctx ends.
func follow[P metav1.Object, T any](ctx context.Context, what string, source kube.Source[P], handlers kube.Handlers[T], keep func(P) *T) *kube.Mirror[T] {
	mirror := kube.NewMirror(handlers)
	go kube.Follow(ctx, mirror, what, source, keep)
	return mirror
}
