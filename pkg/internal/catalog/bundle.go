package catalog

import (
	"github.com/psm-project/psm/pkg/internal/catalog/registry"
	"github.com/psm-project/psm/pkg/internal/resolve"
)

// bundleOf gathers requirements from all three places where catalogs of different ages put them.
func bundleOf(b *registry.Bundle) resolve.Bundle {
	bundle := resolve.Bundle{
		Name: b.GetCsvName(), Package: b.GetPackageName(), Channel: b.GetChannelName(), Version: b.GetVersion(),
		Provides: apisOf(b.GetProvidedApis()), Requires: apisOf(b.GetRequiredApis()),
	}
	for _, dependency := range b.GetDependencies() {
		bundle.Require([]byte(dependency.GetValue()))
	}
	for _, property := range b.GetProperties() {
		switch property.GetType() {
		case "olm.gvk.required", "olm.package.required":
			bundle.Require([]byte(property.GetValue()))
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
