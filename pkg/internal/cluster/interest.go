package cluster

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/desired"
)

// interest says which of a namespace's objects belong to which components.
type interest struct {
	all         []desired.Key
	deployments map[string][]desired.Key
	services    map[string]bool
	// selectors has each deployment's, by its text, which many deployments may share.
	selectors map[string]*podInterest
}

type podInterest struct {
	selector   labels.Selector
	components []desired.Key
}

func interestOf(components []*desired.Revision) *interest {
	i := &interest{deployments: map[string][]desired.Key{}, services: map[string]bool{}, selectors: map[string]*podInterest{}}
	for _, c := range components {
		i.all = append(i.all, c.Key())
		i.services[c.CSV.Labels[component.LabelLoadBalancer]] = true
		for _, d := range c.Deployments() {
			i.deployments[d.Name] = append(i.deployments[d.Name], c.Key())
			selector := podSelector(d.Spec.Selector)
			if i.selectors[selector.String()] == nil {
				i.selectors[selector.String()] = &podInterest{selector: selector}
			}
			p := i.selectors[selector.String()]
			p.components = append(p.components, c.Key())
		}
	}
	return i
}

// podSelector selects nothing if the selector is invalid or empty: Kubernetes refuses such a Deployment.
func podSelector(spec *metav1.LabelSelector) labels.Selector {
	selector, err := metav1.LabelSelectorAsSelector(spec)
	if err != nil || selector.Empty() {
		return labels.Nothing()
	}
	return selector
}

func (i *interest) inPod(podLabels map[string]string) []desired.Key {
	var keys []desired.Key
	for _, p := range i.selectors {
		if p.selector.Matches(labels.Set(podLabels)) {
			keys = append(keys, p.components...)
		}
	}
	return keys
}

func sameKeys[V any](a, b map[string]V) bool {
	for key := range a {
		if _, found := b[key]; !found {
			return false
		}
	}
	return len(a) == len(b)
}
