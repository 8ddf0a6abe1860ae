package catalog

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/psm-project/psm/pkg/internal/catalog/registry"
	"github.com/psm-project/psm/pkg/internal/resolve"
)

// requirement has the keys of every dependency and property that states one.
type requirement struct {
	Group        string `json:"group"`
	Version      string `json:"version"`
	Kind         string `json:"kind"`
	PackageName  string `json:"packageName"`
	VersionRange string `json:"versionRange"`
}

// bundleOf gathers requirements from all three places where catalogs of different ages put them.
func bundleOf(b *registry.Bundle) resolve.Bundle {
	bundle := resolve.Bundle{
		Name: b.GetCsvName(), Package: b.GetPackageName(), Channel: b.GetChannelName(), Version: b.GetVersion(),
		Provides: apisOf(b.GetProvidedApis()), Requires: apisOf(b.GetRequiredApis()),
	}
	require := func(value string) {
		var r requirement
		switch err := json.Unmarshal([]byte(value), &r); {
		case err == nil && r.PackageName != "":
			bundle.RequiresPackages = appendNew(bundle.RequiresPackages,
				resolve.PackageRange{Package: r.PackageName, Range: cmp.Or(r.VersionRange, r.Version)})
		case err == nil && r.Kind != "":
			bundle.Requires = appendNew(bundle.Requires, resolve.API{Group: r.Group, Version: r.Version, Kind: r.Kind})
		default:
			bundle.Constrained = true // a requirement that psm cannot read is one that it cannot evaluate
		}
	}
	for _, dependency := range b.GetDependencies() {
		require(dependency.GetValue())
	}
	for _, property := range b.GetProperties() {
		switch property.GetType() {
		case "olm.gvk.required", "olm.package.required":
			require(property.GetValue())
		case "olm.constraint", "olm.label.required":
			bundle.Constrained = true
		case "olm.deprecated":
			bundle.Deprecated = true
		}
	}
	return bundle
}

func apisOf(kinds []*registry.GroupVersionKind) []resolve.API {
	var apis []resolve.API
	for _, k := range kinds {
		apis = append(apis, resolve.API{Group: k.GetGroup(), Version: k.GetVersion(), Kind: k.GetKind()})
	}
	return apis
}

func appendNew[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
