package desired

import (
	"fmt"
	"maps"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/psm-project/psm/pkg/component"
)

// The instance names that apply when none is given.
const (
	// StockInstance enforces the embedded CSV, and holds the stock manager's Lease.
	StockInstance   = "packageserver"
	DefaultInstance = "default"
	// ApplyInstance is the instance of `psm apply`, so that the command leaves a controller's components alone.
	ApplyInstance = "apply"
)

// Owner is one psm instance.
type Owner struct {
	Namespace string
	Instance  string
}

// OwnerOf reads a CSV's labels. It returns false unless they name an instance.
func OwnerOf(labels map[string]string) (Owner, bool) {
	o := Owner{Namespace: labels[component.LabelInstanceNamespace], Instance: labels[component.LabelInstance]}
	return o, o.Validate() == nil
}

// Validate checks that both names can be used in labels and object names.
func (o Owner) Validate() error {
	for _, part := range [][2]string{{"namespace", o.Namespace}, {"instance", o.Instance}} {
		if reasons := validation.IsDNS1123Label(part[1]); len(reasons) > 0 {
			return fmt.Errorf("%q is not a valid %s name: %s", part[1], part[0], reasons[0])
		}
	}
	return nil
}

// Labels mark a CSV as enforced by this instance.
func (o Owner) Labels() map[string]string {
	return map[string]string{
		component.LabelManaged:           "true",
		component.LabelInstance:          o.Instance,
		component.LabelInstanceNamespace: o.Namespace,
	}
}

// Marks reports whether a CSV's labels name this instance.
func (o Owner) Marks(labels map[string]string) bool {
	return labels[component.LabelInstanceNamespace] == o.Namespace && labels[component.LabelInstance] == o.Instance
}

// WithLabelsOf returns csv with psm's labels copied from live, so that a comparison ignores who enforces it. It shares csv's spec.
func WithLabelsOf(csv *v1alpha1.ClusterServiceVersion, live map[string]string) *v1alpha1.ClusterServiceVersion {
	result := *csv
	result.Labels = map[string]string{}
	maps.Copy(result.Labels, csv.Labels)
	for _, key := range []string{component.LabelManaged, component.LabelInstance, component.LabelInstanceNamespace, component.LabelComponent} {
		delete(result.Labels, key)
		if value, found := live[key]; found {
			result.Labels[key] = value
		}
	}
	return &result
}

// Lease is the name of the Lease that the instance's replicas compete for.
func (o Owner) Lease() string {
	if o.Instance == StockInstance {
		return "packageserver-controller-lock"
	}
	return "psm-" + o.Instance + "-lock"
}

func (o Owner) String() string { return o.Namespace + "/" + o.Instance }
