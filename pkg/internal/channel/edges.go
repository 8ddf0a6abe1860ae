package channel

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/psm-project/psm/pkg/internal/text"
)

// listedNames is how many names a message lists.
const listedNames = 10

// Find returns a package's channel, or its default channel if name is empty. The error says what the catalog has instead.
func (c *Catalog) Find(packageName, name string) (*Package, *Channel, error) {
	p := c.Packages[packageName]
	switch {
	case p == nil && len(c.Warnings) > 0:
		return nil, nil, fmt.Errorf("the catalog has no package %.70q, and a part of it cannot be read: %s", packageName, c.Warnings[0])
	case p == nil:
		return nil, nil, fmt.Errorf("the catalog has no package %.70q; psm catalog lists its packages", packageName)
	case p.Fault != "":
		return p, nil, fmt.Errorf("the catalog's package %s is broken: %s", p.Name, p.Fault)
	}
	name = cmp.Or(name, p.DefaultChannel)
	if p.Channels[name] == nil {
		return p, nil, fmt.Errorf("the package %s has no channel %.70q; name one of %s", p.Name, name, text.List(slices.Sorted(maps.Keys(p.Channels)), listedNames))
	}
	return p, p.Channels[name], nil
}

// Follows reports whether the publisher lets the entry follow a release directly. The release need not be in the catalog.
func (e *Entry) Follows(from *Release) bool {
	named := from.Name != "" && (e.Replaces == from.Name || slices.Contains(e.Skips, from.Name))
	return named || (e.SkipRange != "" && inCatalogRange(e.SkipRange, from.Version))
}

// Installable lists the entries within a range, with the entry that a first install prefers first.
func (c *Channel) Installable(within Range) []*Entry {
	return c.preferred(func(e *Entry) bool { return within.Contains(e.Version) })
}

// Successors lists the entries that follow a release and have a higher version, with the preferred entry first. They are within
// the range. Only from a release outside the range does an entry count that merely leads there.
func (c *Channel) Successors(from *Release, within Range) []*Entry {
	wanted := func(e *Entry) bool { return within.Contains(e.Version) }
	if !within.Contains(from.Version) {
		leading := c.leadingInto(within)
		wanted = func(e *Entry) bool { return slices.Contains(leading, e) }
	}
	return c.preferred(func(e *Entry) bool { return e.isAbove(from) && wanted(e) })
}

func (e *Entry) isAbove(from *Release) bool {
	return e.Version.Compare(from.Version) > 0 && e.Follows(from)
}

// leadingInto lists the entries within a range, and those from which edges lead up into the range.
func (c *Channel) leadingInto(within Range) (leading []*Entry) {
	for _, e := range slices.SortedFunc(slices.Values(c.Entries), func(a, b *Entry) int { return b.Version.Compare(a.Version) }) {
		if within.Contains(e.Version) || slices.ContainsFunc(leading, func(next *Entry) bool { return next.isAbove(e.Release) }) {
			leading = append(leading, e)
		}
	}
	return leading
}

// flawed has the names of the releases that are deprecated or skipped.
func (c *Channel) flawed() map[string]bool {
	flawed := map[string]bool{}
	for _, e := range c.Entries {
		flawed[e.Name] = flawed[e.Name] || e.Deprecation != ""
		for _, skipped := range e.Skips {
			flawed[skipped] = true
		}
	}
	return flawed
}

// preferred puts the entries without a flaw first, and then goes by version.
func (c *Channel) preferred(wanted func(*Entry) bool) []*Entry {
	entries, flawed := slices.DeleteFunc(slices.Clone(c.Entries), func(e *Entry) bool { return !wanted(e) }), c.flawed()
	rank := func(e *Entry) int {
		if flawed[e.Name] {
			return 1
		}
		return 0
	}
	slices.SortFunc(entries, func(a, b *Entry) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), b.Version.Compare(a.Version), cmp.Compare(a.Name, b.Name))
	})
	return entries
}

// Walk lists the releases that psm takes after a release, in order, if each turns out good. It also says why the walk stops.
func (c *Channel) Walk(from *Release, within Range) (steps []*Entry, stop string) {
	for next := c.Successors(from, within); len(next) > 0; next = c.Successors(from, within) {
		steps, from = append(steps, next[0]), next[0].Release
	}
	return steps, c.WhyLast(from, within)
}

// WhyLast says why no release within a range follows a release.
func (c *Channel) WhyLast(last *Release, within Range) string {
	if outside := c.Successors(last, Range{}); len(outside) > 0 {
		return fmt.Sprintf("%s follows %s, and is outside the range %q", outside[0].Version, last.Version, within)
	}
	highest := c.highest()
	switch {
	case !within.Contains(last.Version):
		return fmt.Sprintf("%s is outside the range %q, and no edge of the channel %s leads up into that range", last.Version, within, c.Name)
	case highest == nil:
		return "the channel " + c.Name + " has no release"
	case highest.Version.Compare(last.Version) > 0:
		return fmt.Sprintf("the channel %s has %s, but no edge leads up from %s", c.Name, highest.Version, last.Version)
	case highest.Version.Compare(last.Version) < 0:
		return fmt.Sprintf("the channel %s ends at %s, below %s, and psm never goes down by itself", c.Name, highest.Version, last.Version)
	}
	return fmt.Sprintf("%s is the highest release of the channel %s", last.Version, c.Name)
}

func (c *Channel) highest() *Entry {
	if len(c.Entries) == 0 {
		return nil
	}
	return slices.MaxFunc(c.Entries, func(a, b *Entry) int { return a.Version.Compare(b.Version) })
}
