package resolve

import "slices"

// installs lists the chosen bundles that leave OLM nothing to guess: they, and all that they lead to, are settled.
func (r *resolution) installs() []Install {
	var installs []Install
	for _, c := range slices.Backward(r.chosen) {
		// A bundle is only wanted for the sake of the direct dependency that it came in by.
		root := c
		for root.by != nil {
			root = root.by
		}
		if r.settled(root, map[*choice]bool{}) {
			installs = append(installs, Install{Package: c.Package, Channel: c.Channel, Catalog: c.catalog})
		}
	}
	return installs
}

func (r *resolution) settled(c *choice, seen map[*choice]bool) bool {
	if seen[c] {
		return true
	}
	seen[c] = true
	if c.outranked || c.Constrained || r.contested[c.Package] {
		return false
	}
	return !slices.ContainsFunc(c.needs, func(o outcome) bool {
		return !o.reason.Resolved() || (o.choice != nil && !r.settled(o.choice, seen))
	})
}
