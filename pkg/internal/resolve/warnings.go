package resolve

import (
	"fmt"
	"maps"
	"slices"

	"github.com/psm-project/psm/pkg/internal/text"
)

const (
	maxNamesInWarning     = 5
	maxResolutionFailures = 3
	// maxOLMMessage holds the handful of constraints that OLM lists for a typical conflict.
	maxOLMMessage = 1000
)

// warnings are sorted by urgency, because a long condition message loses its end.
func (r *resolution) warnings() []string {
	warnings := resolutionFailures(r.facts.Subscriptions)
	for _, catalog := range r.unreadable() {
		warnings = append(warnings, fmt.Sprintf("catalog %s cannot be read: %s", catalog, r.facts.Unreadable[catalog]))
	}
	risks := r.risksToOLM()
	warnings = slices.Concat(warnings, r.ownerConflicts(), risks)
	if r.declared.Constrained {
		warnings = append(warnings, "the bundle's metadata has a dependency that psm does not evaluate, such as an olm.constraint; check it yourself")
	}
	if r.facts.SubscriptionsError != "" && len(risks)+len(r.chosen) > 0 {
		warnings = append(warnings, "cannot tell whether OLM's own resolution fails: "+r.facts.SubscriptionsError)
	}
	return warnings
}

func (r *resolution) unreadable() []CatalogKey {
	var keys []CatalogKey
	for _, catalog := range ranked(r.facts.Catalogs, CatalogKey{}) {
		if r.facts.Unreadable[catalog.Key] != "" {
			keys = append(keys, catalog.Key)
		}
	}
	return keys
}

// resolutionFailures gives each of OLM's messages once, since OLM puts the same one on every Subscription of a namespace.
func resolutionFailures(subscriptions []Subscription) []string {
	names := map[string][]string{}
	for _, s := range subscriptions {
		if s.ResolutionFailed != "" {
			names[s.ResolutionFailed] = append(names[s.ResolutionFailed], s.Name)
		}
	}
	var failures []string
	for _, message := range slices.Sorted(maps.Keys(names)) {
		slices.Sort(names[message])
		failures = append(failures,
			fmt.Sprintf("OLM reports ResolutionFailed on Subscription %s: %s", text.List(names[message], maxNamesInWarning), text.Line(message, maxOLMMessage)))
	}
	return failures[:min(len(failures), maxResolutionFailures)]
}

// risksToOLM describes the requirements that would break OLM's resolution in the namespace once it has any Subscription.
func (r *resolution) risksToOLM() []string {
	var uncounted, unprovided []string
	for _, q := range r.requirements {
		switch {
		case !q.solvedByOLM:
		case q.Installed && !q.providerKnownToOLM():
			uncounted = appendNew(uncounted, q.Subject())
		case q.Reason == NoProvider:
			unprovided = appendNew(unprovided, q.Subject())
		}
	}
	when := "once this namespace has a Subscription"
	if len(r.facts.Subscriptions) > 0 {
		when = "as this namespace has a Subscription"
	}
	var risks []string
	if len(uncounted) > 0 {
		risks = append(risks, fmt.Sprintf("OLM's resolver does not count the present provider of %s: %s, OLM adds a second one from a catalog "+
			"or fails to resolve the whole namespace; keep Subscriptions out of it", text.List(uncounted, maxNamesInWarning), when))
	}
	if len(unprovided) > 0 {
		risks = append(risks, fmt.Sprintf("%s, OLM fails to resolve the whole namespace while nothing provides %s", when, text.List(unprovided, maxNamesInWarning)))
	}
	return risks
}
