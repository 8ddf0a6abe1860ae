// Package channel decides which release of a catalog an operator runs next. It does no I/O.
package channel

import (
	"crypto/sha256"

	"github.com/psm-project/psm/pkg/internal/resolve"
)

// Catalog has what choosing a release needs of a catalog. It is read-only, and components share it.
type Catalog struct {
	// Digest changes whenever the content does. For an image, it is the reference by digest.
	Digest string
	// SignedBy names the key that has signed the catalog's image, if psm has verified the image.
	SignedBy string
	// VerifiedFor identifies the requirements that the image has satisfied, so that an unchanged image is not verified again.
	VerifiedFor [sha256.Size]byte
	Packages    map[string]*Package
	// Warnings describe the parts of the catalog that cannot be read, and that belong to no known package.
	Warnings []string
}

// Package is one operator in a catalog.
type Package struct {
	Name, DefaultChannel string
	Channels             map[string]*Channel
	// Releases has the package's bundles by name, also those that are in no channel.
	Releases map[string]*Release
	// Deprecation is the publisher's message, if the package is deprecated.
	Deprecation string
	// Fault says why the package cannot be used.
	Fault string
}

// Channel is a set of releases, with the edges between them.
type Channel struct {
	Name string
	// Entries are in the order of their names.
	Entries     []*Entry
	Deprecation string
}

// Entry is a release in one channel. Its edges name the releases that it may follow.
type Entry struct {
	*Release
	Replaces string
	Skips    []string
	// SkipRange has blang/semver's syntax. Like OLM, psm ignores a range that cannot be parsed.
	SkipRange string
}

// Release is one bundle of a package.
type Release struct {
	Package, Name string
	Version       Version
	// Image is empty if the catalog itself holds the bundle's manifests.
	Image       string
	Deprecation string
	// MinKubeVersion is empty if the catalog does not tell.
	MinKubeVersion   string
	Provides         []resolve.API
	RequiresAPIs     []resolve.API
	RequiresPackages []resolve.PackageRange
	// Constraint describes a requirement that psm cannot evaluate, such as a CEL rule.
	Constraint string
}
