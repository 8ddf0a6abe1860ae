package desired

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/blang/semver/v4"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// SkipRangeAnnotation has the range of versions that a CSV may follow directly.
const SkipRangeAnnotation = "olm.skipRange"

// Version has the fields that tell whether two CSVs in a namespace are versions of one component, and which is newer.
type Version struct {
	Name    string
	Package string
	// Number is spec.version.
	Number      string
	Replaces    string
	Skips       []string
	SkipRange   string
	CRDs        []OwnedCRD
	APIServices []string
	Deployments []string
	// Converts has the CRDs whose conversion webhook the CSV serves.
	Converts []string
}

// OwnedCRD is a CRD at the version that a CSV owns.
type OwnedCRD struct{ Name, Version string }

// Version describes the revision's CSV.
func (r *Revision) Version() Version {
	v := VersionOf(&r.CSV.ObjectMeta, &r.CSV.Spec)
	v.Package = r.Package
	return v
}

// VersionOf describes a CSV whose package is not known.
func VersionOf(meta *metav1.ObjectMeta, spec *v1alpha1.ClusterServiceVersionSpec) Version {
	v := Version{Name: meta.Name, Number: spec.Version.String(), Replaces: spec.Replaces, Skips: spec.Skips, SkipRange: meta.Annotations[SkipRangeAnnotation]}
	for _, crd := range spec.CustomResourceDefinitions.Owned {
		v.CRDs = append(v.CRDs, OwnedCRD{crd.Name, crd.Version})
	}
	for _, service := range spec.APIServiceDefinitions.Owned {
		v.APIServices = append(v.APIServices, service.GetName())
	}
	for _, d := range spec.InstallStrategy.StrategySpec.DeploymentSpecs {
		v.Deployments = append(v.Deployments, d.Name)
	}
	for _, webhook := range spec.WebhookDefinitions {
		if webhook.Type == v1alpha1.ConversionWebhook {
			v.Converts = append(v.Converts, webhook.ConversionCRDs...)
		}
	}
	return v
}

var versionSuffix = regexp.MustCompile(`(\.v?\d+|-v?\d+\.\d+|-v\d+$).*$`)

// Stem is a CSV's name before the version: widget for widget.v1.2.3.
func Stem(name string) string { return cmp.Or(versionSuffix.ReplaceAllString(name, ""), name) }

// Packages lists the possible package names: the Stem of the CSV's name, and Package.
func (v Version) Packages() []string {
	return slices.Compact(slices.DeleteFunc([]string{Stem(v.Name), v.Package}, func(name string) bool { return name == "" }))
}

// Names lists the CSV's name, its packages, and the CSVs that it replaces or skips.
func (v Version) Names() []string {
	return slices.DeleteFunc(slices.Concat([]string{v.Name, v.Replaces}, v.Packages(), v.Skips), func(name string) bool { return name == "" })
}

// Owns lists the APIs and Deployments, each with its kind. No two CSVs in a namespace can have one in common.
func (v Version) Owns() []string {
	var owned []string
	for _, crd := range v.CRDs {
		owned = append(owned, "CRD "+crd.Name)
	}
	for _, service := range v.APIServices {
		owned = append(owned, "APIService "+service)
	}
	for _, deployment := range v.Deployments {
		owned = append(owned, "Deployment "+deployment)
	}
	return owned
}

// Shared returns an API or Deployment that both own, or nothing.
func (v Version) Shared(other Version) string { return firstCommon(v.Owns(), other.Owns()) }

func firstCommon(a, b []string) string {
	if at := slices.IndexFunc(a, func(item string) bool { return slices.Contains(b, item) }); at >= 0 {
		return a[at]
	}
	return ""
}

// Related reports whether two CSVs are versions of one component.
func (v Version) Related(other Version) bool {
	if v.Name == other.Name || v.supersedes(other) || other.supersedes(v) {
		return true
	}
	samePackage, shares := firstCommon(v.Packages(), other.Packages()) != "", v.Shared(other) != ""
	// A skip range names no package, so alone it would match every operator with a version in the range.
	return (samePackage && shares) || ((samePackage || shares) && (v.skipsRange(other) || other.skipsRange(v)))
}

func (v Version) supersedes(older Version) bool {
	return v.Name != older.Name && (v.Replaces == older.Name || slices.Contains(v.Skips, older.Name))
}

func (v Version) skipsRange(older Version) bool {
	if v.SkipRange == "" {
		return false
	}
	inRange, rangeErr := semver.ParseRange(v.SkipRange)
	number, numberErr := semver.ParseTolerant(older.Number)
	return rangeErr == nil && numberErr == nil && inRange(number)
}

// Newer reports whether v is newer than other. spec.replaces and spec.skips outrank the version numbers.
func (v Version) Newer(other Version) bool {
	if v.supersedes(other) != other.supersedes(v) {
		return v.supersedes(other)
	}
	return compareNumbers(v, other) > 0
}

// compareNumbers treats an invalid number as 0.0.0, and breaks a tie by the number in the CSV's name.
func compareNumbers(a, b Version) int {
	parse := func(text string) semver.Version {
		number, _ := semver.ParseTolerant(text)
		return number
	}
	inName := func(v Version) semver.Version {
		return parse(strings.TrimLeft(strings.TrimPrefix(v.Name, Stem(v.Name)), ".-"))
	}
	return cmp.Or(parse(a.Number).Compare(parse(b.Number)), inName(a).Compare(inName(b)))
}

// Newest returns the index of the highest version that no other version replaces or skips.
func Newest(versions []Version) int {
	superseded := map[string]bool{}
	for _, v := range versions {
		for _, name := range append([]string{v.Replaces}, v.Skips...) {
			superseded[name] = superseded[name] || name != v.Name
		}
	}
	best := 0
	for i, v := range versions {
		leader := versions[best]
		if superseded[v.Name] != superseded[leader.Name] {
			if superseded[leader.Name] {
				best = i
			}
		} else if cmp.Or(compareNumbers(v, leader), cmp.Compare(v.Name, leader.Name)) > 0 {
			best = i
		}
	}
	return best
}
