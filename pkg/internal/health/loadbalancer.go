package health

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

func (o *Observation) loadBalancers() []*Service {
	return slices.DeleteFunc(slices.Clone(o.Services), func(s *Service) bool {
		if o.LoadBalancer != "" {
			return s.Name != o.LoadBalancer
		}
		selects := func(w Workload) bool { return labels.SelectorFromSet(s.Selector).Matches(labels.Set(w.PodLabels)) }
		return !s.IsLoadBalancer || len(s.Selector) == 0 || !slices.ContainsFunc(o.Workloads, selects)
	})
}

func (o *Observation) loadBalancerManaged() Condition {
	switch services := o.loadBalancers(); {
	case o.LoadBalancer != "":
		return Yes(NamedByManifest, "the manifest names Service "+o.LoadBalancer)
	case o.Unread.Services != nil:
		return Unknown(DetailMissing, cannotRead("Services", o.Unread.Services))
	case len(services) > 0:
		return Yes(SelectedByService, fmt.Sprintf("Service %s selects the component's pods", services[0].Name))
	}
	return No(NoLoadBalancer, "")
}

// loadBalancerReady also returns the UID of the Service that it reports on, which is the first without an address.
func (o *Observation) loadBalancerReady() (Condition, types.UID) {
	services := o.loadBalancers()
	switch {
	case o.LoadBalancer == "" && (len(services) == 0 || o.Unread.Services != nil):
		return Condition{}, ""
	case o.Unread.Services != nil:
		return Unknown(DetailMissing, cannotRead("Services", o.Unread.Services)), ""
	case len(services) == 0:
		return No(ServiceNotFound, fmt.Sprintf("Service %s does not exist", o.LoadBalancer)), ""
	}
	s := services[max(slices.IndexFunc(services, func(s *Service) bool { return s.Address == "" }), 0)]
	if s.Address != "" {
		return Yes(LoadBalancerProvisioned, fmt.Sprintf("Service %s is at %s", s.Name, s.Address)), s.UID
	}
	if event, found := o.Events[s.UID]; found {
		return No(Reason(event.Reason), fmt.Sprintf("Service %s: %s", s.Name, event.Message)), s.UID
	}
	last := ConditionOf(o.Previous.Conditions, LoadBalancerReady)
	if o.Previous.ServiceUID == s.UID && (last.Reason == SyncLoadBalancerFailed || last.Reason == CreatingLoadBalancerFailed) {
		return last, s.UID
	}
	detail := "no failure has been reported"
	switch {
	case !s.IsLoadBalancer:
		detail = "its type is not LoadBalancer"
	case o.Unread.Events != nil:
		detail = cannotRead("Events", o.Unread.Events)
	}
	return No(LoadBalancerPending, fmt.Sprintf("Service %s has no address; %s", s.Name, detail)), s.UID
}
