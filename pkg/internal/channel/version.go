package channel

import (
	"cmp"
	"fmt"
	"strings"

	masterminds "github.com/Masterminds/semver/v3"
	"github.com/blang/semver/v4"
)

// Version orders the releases of a package.
type Version struct {
	Number semver.Version
	// Release tells rebuilds of one Number apart. It is empty for the first build.
	Release string
}

// ParseVersion reads the fields version and release of the property olm.package.
func ParseVersion(number, release string) (Version, error) {
	parsed, err := semver.Parse(strings.TrimPrefix(number, "v"))
	if err != nil {
		return Version{}, fmt.Errorf("%.40q is no version; write three numbers, such as 1.2.0", number)
	}
	return Version{parsed, release}, nil
}

func (v Version) String() string { return v.Number.String() }

// Compare orders by number, and then by release. Like OLM v1, it reads the build metadata of 1.0.0+2 as a release.
func (v Version) Compare(other Version) int {
	if order := v.Number.Compare(other.Number); order != 0 {
		return order
	}
	a, b := v.rebuild(), other.rebuild()
	if len(a) == 0 || len(b) == 0 {
		return cmp.Compare(len(a), len(b))
	}
	return semver.Version{Pre: a}.Compare(semver.Version{Pre: b})
}

func (v Version) rebuild() (parts []semver.PRVersion) {
	for part := range strings.FieldsFuncSeq(cmp.Or(v.Release, strings.Join(v.Number.Build, ".")), func(r rune) bool { return r == '.' }) {
		parsed, err := semver.NewPRVersion(part)
		if err != nil {
			parsed = semver.PRVersion{VersionStr: part}
		}
		parts = append(parts, parsed)
	}
	return parts
}

// Range is a user's range of versions. The zero value has every version, prereleases included.
type Range struct {
	written     string
	constraints *masterminds.Constraints
}

// ParseRange reads Masterminds' syntax. An empty text gives the zero Range.
func ParseRange(written string) (Range, error) {
	if written = strings.TrimSpace(written); written == "" {
		return Range{}, nil
	}
	constraints, err := masterminds.NewConstraint(written)
	if err != nil {
		return Range{}, fmt.Errorf(`%.60q is no range of versions; write one such as ">=1.2 <2", "~1.4" or "1.4.2"`, written)
	}
	return Range{written, constraints}, nil
}

func (r Range) String() string { return r.written }

// Contains reports whether a version is in the range.
func (r Range) Contains(v Version) bool {
	if r.constraints == nil {
		return true
	}
	parsed, err := masterminds.NewVersion(v.String())
	return err == nil && r.constraints.Check(parsed)
}

// inCatalogRange reads a range as catalogs write them. A range that cannot be parsed has no version.
func inCatalogRange(written string, v Version) bool {
	contains, err := semver.ParseRange(written)
	return err == nil && contains(v.Number)
}
