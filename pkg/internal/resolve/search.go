package resolve

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/psm-project/psm/pkg/internal/text"
)

type choice struct {
	Bundle
	catalog Catalog
	// outranked is set when a catalog with a higher rank cannot be read.
	outranked bool
}

func (c *choice) outcome(why string) outcome {
	if c.Constrained {
		return outcome{reason: UnevaluatedConstraint, choice: c,
			message: c.Name + " has an olm.constraint, which psm does not evaluate; subscribe to it yourself, and OLM will"}
	}
	return outcome{reason: InCatalog, message: why, choice: c}
}

// search picks the first channel head that fits, in catalog order. by is the requiring bundle, or nil for the component itself.
func (r *resolution) search(q Question, by *choice, fits func(Bundle) bool) outcome {
	var own CatalogKey
	if by != nil {
		own = by.catalog.Key
	}
	var candidates []*choice
	var elsewhere []string
	outranked := false
	asked := len(r.missing.Questions)
	for _, catalog := range ranked(r.facts.Catalogs, own) {
		q.Catalog = catalog.Key
		answer, answered := r.facts.Answers[q]
		if r.facts.Unreadable[catalog.Key] != "" {
			outranked = true
			continue
		}
		if !answered {
			r.missing.Questions = append(r.missing.Questions, q)
		}
		places := slices.Clone(answer.Elsewhere)
		for _, head := range slices.SortedFunc(slices.Values(answer.Heads), func(a, b Bundle) int { return cmp.Compare(a.Package, b.Package) }) {
			switch {
			case head.Deprecated:
				places = append(places, head.Name+", which is deprecated,")
			case !fits(head):
				places = append(places, fmt.Sprintf("%s, out of the range, as the head of channel %s", head.Name, head.Channel))
			default:
				candidates = append(candidates, &choice{head, catalog, outranked})
			}
		}
		elsewhere = append(elsewhere, inCatalog(places, catalog.Key)...)
	}
	switch {
	case len(r.missing.Questions) > asked:
		return outcome{}
	case len(candidates) > 0:
		return r.choose(candidates, by)
	case len(elsewhere) > 0:
		return notInDefaultChannel(elsewhere)
	case q.Package != "":
		return r.noProvider(nil)
	}
	return r.searchOlder(q.API)
}

// searchOlder asks the slow Older question, to explain an API that no channel head provides.
func (r *resolution) searchOlder(api API) outcome {
	var elsewhere, unanswered []string
	asked := len(r.missing.Questions)
	for _, catalog := range ranked(r.facts.Catalogs, CatalogKey{}) {
		q := Question{Catalog: catalog.Key, API: api, Older: true}
		switch answer, answered := r.facts.Answers[q]; {
		case r.facts.Unreadable[catalog.Key] != "":
		case !answered:
			r.missing.Questions = append(r.missing.Questions, q)
		case answer.Unanswered:
			unanswered = append(unanswered, catalog.Key.String())
		default:
			elsewhere = append(elsewhere, inCatalog(answer.Elsewhere, catalog.Key)...)
		}
	}
	switch {
	case len(r.missing.Questions) > asked:
		return outcome{}
	case len(elsewhere) > 0:
		return notInDefaultChannel(elsewhere)
	}
	return r.noProvider(unanswered)
}

func inCatalog(places []string, catalog CatalogKey) []string {
	places = slices.Compact(slices.Sorted(slices.Values(places)))
	for i, place := range places {
		places[i] = fmt.Sprintf("%s in catalog %s", place, catalog)
	}
	return places
}

func notInDefaultChannel(elsewhere []string) outcome {
	return outcome{reason: NotInDefaultChannel, message: "no default channel's head will do; there is " + text.List(elsewhere, 3)}
}

// noProvider reports a missing provider. unsearched has the catalogs whose older bundles are unknown.
func (r *resolution) noProvider(unsearched []string) outcome {
	var unreadable []string
	for _, catalog := range r.unreadable() {
		unreadable = append(unreadable, catalog.String())
	}
	message := "no catalog in scope offers it; add one that does, or install a provider"
	switch {
	case len(unreadable) > 0:
		message = "no catalog that answered offers it, and these did not answer: " + text.List(unreadable, 5)
	case len(unsearched) > 0:
		message = fmt.Sprintf("no channel's head offers it, and the older bundles of %s could not be searched; "+
			"add a catalog that offers it, or install a provider", text.List(unsearched, 5))
	case len(r.facts.Catalogs) == 0:
		message = "there is no CatalogSource in scope; check --global-namespace, which is olm with upstream OLM"
	}
	return outcome{reason: NoProvider, message: message}
}

func (r *resolution) choose(candidates []*choice, by *choice) outcome {
	best := candidates[0]
	if present := r.neighboursOf(best.Package); len(present) > 0 {
		return versionConflict(best.Package, best.Name, present[0].Name+" is in the namespace")
	}
	if other := r.choiceOf(best.Package); other != nil {
		return versionConflict(best.Package, best.Name, other.Name+" is needed too")
	}
	if len(r.chosen) == maxBundles {
		return outcome{reason: NoProvider, message: fmt.Sprintf("the dependencies exceed the limit of %d bundles", maxBundles)}
	}
	r.chosen = append(r.chosen, best)
	why := "the only default channel's head that offers it"
	if len(candidates) > 1 {
		why = fmt.Sprintf("preferred to %s in %s: %s", candidates[1].Name, candidates[1].catalog.Key, advantage(best, candidates[1], by))
	}
	if best.outranked {
		why += "; a catalog that ranks higher cannot be read"
	}
	return best.outcome(why)
}

// ranked orders catalogs: the requiring bundle's own, priority, local before global, name.
func ranked(catalogs []Catalog, own CatalogKey) []Catalog {
	return slices.SortedFunc(slices.Values(catalogs), func(a, b Catalog) int {
		return cmp.Or(compareBools(a.Key != own, b.Key != own), cmp.Compare(b.Priority, a.Priority),
			compareBools(a.Global, b.Global), cmp.Compare(a.Key.Name, b.Key.Name))
	})
}

func advantage(best, next, by *choice) string {
	switch a, b := best.catalog, next.catalog; {
	case a.Key == b.Key:
		return "its package comes first by name"
	case by != nil && a.Key == by.catalog.Key:
		return "it is in the requiring bundle's own catalog"
	case a.Priority != b.Priority:
		return fmt.Sprintf("its catalog has priority %d against %d", a.Priority, b.Priority)
	case a.Global != b.Global:
		return "its catalog is in the component's namespace"
	}
	return "its catalog comes first by name"
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}
