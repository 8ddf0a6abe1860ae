package desired

import (
	"cmp"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"

	api "github.com/psm-project/psm/pkg/api/v1alpha1"
)

// ImageScheme starts the source of a bundle that is an image.
const ImageScheme = "oci://"

// CatalogSourceScheme starts the source of a catalog that is a CatalogSource of the cluster. NAMESPACE/NAME follows.
const CatalogSourceScheme = "catalogsource://"

// Spec is what a user declared for a bundle. It is known before the bundle is fetched.
type Spec struct {
	// Key has no name for a --bundle flag, which takes its name from the fetched bundle.
	Key Key
	// Origin is the Bundle document's file, or the location that --bundle names.
	Origin string
	// Source is the bundle's folder, or oci://REFERENCE. If Catalog is set, it is the catalog's source.
	Source  string
	Catalog bool
	Policy  Policy
	// Object is nil unless the spec is that of a ManagedOperator in the cluster.
	Object *ObjectSpec
}

// Policy is what a Bundle document allows. A nil field leaves the decision to the instance's flags.
type Policy struct {
	Adopt, Rollback, AllowDowntime *bool
	// AllowDataLoss is the digest of the one revision that may erase values of custom resources.
	AllowDataLoss string
	// HealthyFor is how long a revision must run completely to be good, or zero.
	HealthyFor time.Duration
	UpgradePolicy
}

// UpgradePolicy says when an upgrade may start.
type UpgradePolicy struct {
	Approval api.Approval
	// Approved is the digest of the one bundle that the spec approves.
	Approved string
	MinAge   time.Duration
	Windows  []api.Window
}

// MayDefer reports whether the policy can have an upgrade wait.
func (p UpgradePolicy) MayDefer() bool {
	return cmp.Or(p.Approval, api.ApprovalAutomatic) != api.ApprovalAutomatic || p.MinAge > 0 || len(p.Windows) > 0
}

// Fetch is the state of reading the bundle of a Spec.
type Fetch struct {
	Spec
	// Revision is nil until the bundle has been read once. While Fault or Pending is set, it is the last good revision.
	Revision *Revision
	Fault    string
	// FaultReason is InSync's reason for the Fault, unless that is ManifestInvalid.
	FaultReason string
	// Following is nil unless Revision depends on what is installed.
	Following *Following
	// Pending is set until the first attempt to pull the image has ended.
	Pending bool
	// Unreachable is set when the Fault may pass without anyone changing a source.
	Unreachable bool
	// Refused is set with Unreachable if the registry has answered, and lacks the image or refuses the login.
	Refused bool
}

// incomplete says in a few words why the bundle has no current revision, or is empty.
func (f *Fetch) incomplete() string {
	subject := f.Origin
	if f.Key.Name != "" && f.Object == nil {
		subject = "Bundle " + f.Key.Name + " in " + f.Origin
	}
	switch {
	case f.Fault != "":
		return subject + cannotBeRead
	case f.Pending:
		return subject + stillBeingRead
	}
	return ""
}

func (s Spec) pulls(reference string) bool {
	own, isImage := strings.CutPrefix(s.Source, ImageScheme)
	a, errA := name.ParseReference(own)
	b, errB := name.ParseReference(reference)
	return isImage && cmp.Or(errA, errB) == nil && a.Context().Name() == b.Context().Name()
}
