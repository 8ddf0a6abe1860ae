package bundle

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	api "github.com/psm-project/psm/pkg/api/v1alpha1"
	"github.com/psm-project/psm/pkg/internal/channel"
	"github.com/psm-project/psm/pkg/internal/decode"
	"github.com/psm-project/psm/pkg/internal/desired"
)

// DefaultInterval is how often psm checks a catalog for a change.
const DefaultInterval = 10 * time.Minute

// Catalog says which releases of a catalog a document follows.
type Catalog struct {
	Package, Channel    string
	Within              channel.Range
	Interval            time.Duration
	InstallDependencies bool
}

func (d *Document) addCatalog(written *api.Catalog) *optionError {
	if written == nil {
		return nil
	}
	const field = "spec.catalog."
	scheme, rest, hasScheme := strings.Cut(written.Source, "://")
	switch scheme += "://"; {
	case d.Source != "":
		return &optionError{"spec.catalog", "stands in place of spec.source; remove one of the two"}
	case written.Source == "":
		return &optionError{field + "source", "is missing; write oci://REFERENCE, catalogsource://NAMESPACE/NAME or a folder"}
	case decode.HasLogin(written.Source):
		return &optionError{field + "source", decode.ErrLogin.Error()}
	case hasScheme && scheme != desired.ImageScheme && (scheme != desired.CatalogSourceScheme || strings.Count(strings.Trim(rest, "/"), "/") != 1):
		return &optionError{field + "source", "cannot be read; write oci://REFERENCE, catalogsource://NAMESPACE/NAME or a folder"}
	case written.Package == "":
		return &optionError{field + "package", "is missing; psm catalog lists the catalog's packages"}
	}
	within, err := channel.ParseRange(written.Version)
	if err != nil {
		return &optionError{field + "version", err.Error()}
	}
	d.Source, d.Catalog = written.Source, &Catalog{
		Package: written.Package, Channel: written.Channel, Within: within, Interval: DefaultInterval, InstallDependencies: written.InstallDependencies,
	}
	problem := parseDuration(field+"interval", written.Interval, &d.Catalog.Interval)
	if d.Catalog.Interval < time.Second {
		return &optionError{field + "interval", "is below a second; write a duration such as 10m"}
	}
	return problem
}

func (d *Document) addUpgradePolicy(written api.Rollout) *optionError {
	const field, digestLength = "spec.rollout.", 64
	d.Policy.UpgradePolicy = desired.UpgradePolicy{Approval: written.Approval, Approved: written.Approved, Windows: written.Windows}
	if d.Catalog != nil {
		d.Policy.Rollback = cmp.Or(d.Policy.Rollback, new(true)) // nobody watches a release that psm has picked
	}
	if !slices.Contains([]api.Approval{"", api.ApprovalAutomatic, api.ApprovalManual, api.ApprovalNewRights}, written.Approval) {
		return &optionError{field + "approval", fmt.Sprintf("is %.40q; write Automatic, Manual or NewRights", written.Approval)}
	}
	hex, isDigest := strings.CutPrefix(written.Approved, "sha256:")
	if written.Approved != "" && (!isDigest || len(hex) != digestLength || desired.ValidateDigest(hex) != nil) {
		return &optionError{field + "approved", fmt.Sprintf("is %.40q; write the digest that the status gives for the waiting release, sha256:…", written.Approved)}
	}
	for i, window := range written.Windows {
		if _, err := channel.ParseWindow(window); err != nil {
			return &optionError{fmt.Sprintf("%swindows[%d]", field, i), err.Error()}
		}
	}
	if age, err := time.ParseDuration(*cmp.Or(written.MinAge, new("0s"))); err == nil && age == 0 {
		return nil
	}
	return parseDuration(field+"minAge", written.MinAge, &d.Policy.MinAge)
}
