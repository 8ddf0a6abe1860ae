package health

import (
	"fmt"
	"slices"
	"strings"

	"github.com/psm-project/psm/pkg/internal/resolve"
	"github.com/psm-project/psm/pkg/internal/text"
)

// Dependencies returns the DependenciesResolved condition. subscribeErr is from creating the Subscriptions.
func Dependencies(result resolve.Result, subscribeErr error) Condition {
	var reason resolve.Reason
	var faults, toInstall []string
	for _, d := range result.Dependencies {
		switch {
		case !d.Reason.Resolved():
			if reason == "" || d.Reason == resolve.MultipleOwners {
				reason = d.Reason
			}
			faults = append(faults, d.Subject()+": "+d.Message)
		case d.Reason == resolve.InManifests:
			toInstall = append(toInstall, d.Bundle+" (from its manifest)")
		case d.Reason == resolve.InCatalog:
			toInstall = append(toInstall, fmt.Sprintf("%s (package %s, channel %s, catalog %s)", d.Bundle, d.Package, d.Channel, d.Catalog))
		}
	}
	withWarnings := func(parts ...string) string { return text.Join("; ", slices.Concat(parts, result.Warnings)...) }
	slices.Sort(toInstall)
	switch {
	case len(faults) > 0:
		return No(Reason(reason), withWarnings(faults...))
	case len(toInstall) == 0:
		return Yes(AllInstalled, withWarnings())
	}
	pending := "still to install: " + strings.Join(slices.Compact(toInstall), ", ")
	if subscribeErr != nil {
		return Yes(SubscribeFailed, withWarnings(subscribeErr.Error(), pending))
	}
	return Yes(InstallNeeded, withWarnings(pending))
}
