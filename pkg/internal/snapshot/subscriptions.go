package snapshot

import (
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/subscription"
)

// SubscriptionOf returns the Subscription that has installed a CSV, or nil.
func (s *Snapshot) SubscriptionOf(csv string) *subscription.Subscription {
	if at := slices.IndexFunc(s.Subscriptions, func(other subscription.Subscription) bool { return other.InstalledCSV == csv }); at >= 0 {
		return &s.Subscriptions[at]
	}
	return nil
}

// configOf returns the config that OLM applies on top of a CSV, or nil.
func (s *Snapshot) configOf(csv string) *v1alpha1.SubscriptionConfig {
	if owner := s.SubscriptionOf(csv); owner != nil {
		return owner.Config
	}
	return nil
}

// WithConfig adds a Subscription's config to what a live CSV asks of its Deployments.
func (s *Snapshot) WithConfig(csv string, wanted []*health.Wanted) []*health.Wanted {
	live, config := s.Live(csv), s.configOf(csv)
	if config == nil || live == nil || !live.HasBody() {
		return wanted
	}
	return health.WithConfig(wanted, subscription.Configured(live.Live().CSV, config))
}

// KeepVolumeOrder changes a bundle's CSV that is about to be written, so that the order of its volumes restarts no pod.
func (s *Snapshot) KeepVolumeOrder(wanted *v1alpha1.ClusterServiceVersion) {
	hasCertificates := len(wanted.Spec.WebhookDefinitions)+len(wanted.Spec.APIServiceDefinitions.Owned) > 0
	if live := s.Live(wanted.Name); s.Offer.IsBundle && hasCertificates && live != nil && live.HasBody() {
		subscription.KeepVolumeOrder(wanted, live.Live().CSV, s.configOf(wanted.Name))
	}
}

// SubscriptionAdvice says what to do about the named Subscription, which is for the operator of a CSV that is in sync.
func (s *Snapshot) SubscriptionAdvice(name, csv string) string {
	live, at := s.Live(csv), slices.IndexFunc(s.Subscriptions, func(other subscription.Subscription) bool { return other.Name == name })
	if !s.Offer.IsBundle || s.Facts.WritesSuspended || at < 0 || live == nil || !live.HasBody() {
		return "Subscription " + name + " owns this CSV too, and may replace it"
	}
	return s.Subscriptions[at].Advice(live.Live().CSV)
}
