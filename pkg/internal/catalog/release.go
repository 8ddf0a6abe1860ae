package catalog

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/psm-project/psm/pkg/internal/channel"
	"github.com/psm-project/psm/pkg/internal/decode"
	"github.com/psm-project/psm/pkg/internal/resolve"
	"github.com/psm-project/psm/pkg/internal/text"
)

// releaseBuilder turns a bundle's properties into a release.
type releaseBuilder struct {
	channel.Release
	hasVersion  bool
	constraints []string
	objects     [][]byte
}

type apiValue struct {
	Group   string `json:"group"   yaml:"group"`
	Version string `json:"version" yaml:"version"`
	Kind    string `json:"kind"    yaml:"kind"`
}

type packageValue struct {
	PackageName  string `json:"packageName"  yaml:"packageName"`
	Version      string `json:"version"      yaml:"version"`
	Release      string `json:"release"      yaml:"release"`
	VersionRange string `json:"versionRange" yaml:"versionRange"`
}

type csvValue struct {
	MinKubeVersion string `json:"minKubeVersion" yaml:"minKubeVersion"`
}

type objectValue struct {
	Data string `json:"data" yaml:"data"`
}

type labelValue struct {
	Label string `json:"label" yaml:"label"`
}

type constraint struct {
	FailureMessage string        `json:"failureMessage" yaml:"failureMessage"`
	Package        *packageValue `json:"package"        yaml:"package"`
	API            *apiValue     `json:"gvk"            yaml:"gvk"`
	All            *compound     `json:"all"            yaml:"all"`
	Any            *compound     `json:"any"            yaml:"any"`
	Not            *compound     `json:"not"            yaml:"not"`
	CEL            *struct {
		Rule string `json:"rule" yaml:"rule"`
	} `json:"cel" yaml:"cel"`
}

type compound struct {
	Constraints []constraint `json:"constraints" yaml:"constraints"`
}

// with decodes a value and uses it.
func with[T any](v value, use func(T) error) error {
	decoded, err := valueAs[T](v)
	if err != nil {
		return err
	}
	return use(decoded)
}

func (b *releaseBuilder) addProperty(p property) error {
	switch p.Type {
	case "olm.package":
		return with(p.Value, b.setVersion)
	case "olm.gvk":
		return with(p.Value, b.provide)
	case "olm.gvk.required":
		return with(p.Value, b.requireAPI)
	case "olm.package.required":
		return with(p.Value, b.requirePackage)
	case "olm.constraint":
		return with(p.Value, b.constrain)
	case "olm.label.required":
		return with(p.Value, b.requireLabel)
	case "olm.deprecated":
		b.Deprecation = deprecatedWithoutMessage
	case "olm.bundle.object":
		return with(p.Value, b.addEncodedObject)
	case "olm.csv.metadata":
		// This property has most of a catalog's bytes, so it is parsed again only if that can pay.
		if p.Value.yaml != nil || bytes.Contains(p.Value.json, []byte(`"minKubeVersion"`)) {
			return with(p.Value, b.setMinKubeVersion)
		}
	}
	return nil
}

func (b *releaseBuilder) setVersion(v packageValue) error {
	version, err := channel.ParseVersion(v.Version, v.Release)
	switch {
	case err != nil:
		return err
	case v.PackageName != b.Package:
		return fmt.Errorf("names the package %.70q, not %.70q", v.PackageName, b.Package)
	case b.hasVersion && version.Compare(b.Version) != 0:
		return errors.New("is there twice, with different versions")
	}
	b.Version, b.hasVersion = version, true
	return nil
}

func (b *releaseBuilder) setMinKubeVersion(v csvValue) error {
	b.MinKubeVersion = cmp.Or(b.MinKubeVersion, v.MinKubeVersion)
	return nil
}

func (b *releaseBuilder) provide(v apiValue) error {
	b.Provides = append(b.Provides, resolve.API(v))
	return nil
}

func (b *releaseBuilder) requireAPI(v apiValue) error {
	if v.Kind == "" || v.Version == "" {
		return errors.New("lacks the kind or the version")
	}
	b.RequiresAPIs = append(b.RequiresAPIs, resolve.API(v))
	return nil
}

func (b *releaseBuilder) requirePackage(v packageValue) error {
	if v.PackageName == "" {
		return errors.New("has no packageName")
	}
	b.RequiresPackages = append(b.RequiresPackages, resolve.PackageRange{Package: v.PackageName, Range: cmp.Or(v.VersionRange, v.Version)})
	return nil
}

func (b *releaseBuilder) requireLabel(v labelValue) error {
	b.constraints = append(b.constraints, fmt.Sprintf("an operator with the label %q", v.Label))
	return nil
}

// constrain turns package, gvk and all into requirements, and describes any other constraint.
func (b *releaseBuilder) constrain(c constraint) error {
	var errs []error
	if c.Package != nil {
		errs = append(errs, b.requirePackage(*c.Package))
	}
	if c.API != nil {
		errs = append(errs, b.requireAPI(*c.API))
	}
	for _, inner := range cmp.Or(c.All, &compound{}).Constraints {
		inner.FailureMessage = cmp.Or(inner.FailureMessage, c.FailureMessage)
		errs = append(errs, b.constrain(inner))
	}
	var other string
	switch {
	case c.CEL != nil:
		other = "the CEL rule " + text.Line(c.CEL.Rule, 200)
	case c.Any != nil:
		other = "an olm.constraint with any"
	case c.Not != nil:
		other = "an olm.constraint with not"
	case c.Package == nil && c.API == nil && c.All == nil:
		other = "an olm.constraint of an unknown kind"
	default:
		return cmp.Or(errs...)
	}
	b.constraints = append(b.constraints, text.Join(": ", other, fmt.Sprintf("%.300s", c.FailureMessage)))
	return cmp.Or(errs...)
}

func (b *releaseBuilder) addEncodedObject(v objectValue) error {
	object, err := base64.StdEncoding.DecodeString(v.Data)
	if err != nil {
		return errors.New("its data is not base64")
	}
	b.addObject(object)
	return nil
}

// addObject leaves a manifest's errors to package bundle, which reports them when the release is installed.
func (b *releaseBuilder) addObject(object []byte) {
	const kind = "ClusterServiceVersion"
	if len(object) > 0 {
		b.objects = append(b.objects, object)
	}
	if !bytes.Contains(object, []byte("minKubeVersion")) || !bytes.Contains(object, []byte(kind)) {
		return
	}
	var csv struct {
		Kind string   `json:"kind"`
		Spec csvValue `json:"spec"`
	}
	if json.Unmarshal(object, &csv) == nil {
		if csv.Kind == kind {
			b.MinKubeVersion = cmp.Or(b.MinKubeVersion, csv.Spec.MinKubeVersion)
		}
		return
	}
	for _, document := range decode.File(b.Name, object).Documents {
		b.MinKubeVersion = cmp.Or(b.MinKubeVersion, document.CSV.Spec.MinKubeVersion)
	}
}

// finish also estimates the release's memory.
func (b *releaseBuilder) finish() (*channel.Release, int, error) {
	switch {
	case !b.hasVersion:
		return nil, 0, errors.New("has no property olm.package, which gives its version")
	case b.Image == "" && len(b.objects) == 0:
		return nil, 0, errors.New("has neither an image nor a property olm.bundle.object with data")
	}
	byAPI := func(a, b resolve.API) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Version, b.Version))
	}
	r := b.Release
	r.Provides, r.RequiresAPIs = sortedSet(r.Provides, byAPI), sortedSet(r.RequiresAPIs, byAPI)
	r.RequiresPackages = sortedSet(r.RequiresPackages, func(a, b resolve.PackageRange) int {
		return cmp.Or(cmp.Compare(a.Package, b.Package), cmp.Compare(a.Range, b.Range))
	})
	r.Constraint = text.Line(strings.Join(sortedSet(b.constraints, strings.Compare), "; "), maxMessageLength)
	size := overhead + len(r.Package) + len(r.Name) + len(r.Image) + len(r.MinKubeVersion) + len(r.Constraint) + len(r.Version.Release)
	size += (smallOverhead / 4) * len(r.Version.String())
	for _, api := range slices.Concat(r.Provides, r.RequiresAPIs) {
		size += smallOverhead + len(api.Group) + len(api.Version) + len(api.Kind)
	}
	for _, required := range r.RequiresPackages {
		size += smallOverhead + len(required.Package) + len(required.Range)
	}
	return &r, size, nil
}
