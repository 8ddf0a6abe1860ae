package state

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/desired"
)

// Releases is what a record remembers of the releases that are not in force.
type Releases struct {
	// Channel identifies the last channel that psm has found for the spec. It tells a mistake in the spec from a fault of the catalog.
	Channel string             `json:"channel,omitempty"`
	Seen    []desired.Sighting `json:"seen,omitempty"`
	// Rejected has the releases that were rolled back. psm tries none of them again until someone runs psm retry.
	Rejected []Rejection `json:"rejected,omitempty"`
	// Approval is the last psm approve, until its release is in force.
	Approval Approval `json:"approval,omitzero"`
	// Held names the approved releases that a check has refused, until the next revision. Their approvals keep no newer release waiting.
	Held []string `json:"held,omitempty"`
	// Due is a release that waits only for its dependencies, which psm may therefore install.
	Due Due `json:"due,omitzero"`
	// Declared is what the spec's tag stood for when the user wrote the tag. Any other image under that tag is a move.
	Declared Declared `json:"declared,omitzero"`
}

// Due names a release and its bundle.
type Due struct {
	Name   string `json:"name"`
	Digest string `json:"digest"`
}

// Declared is a tag with the digest of an image.
type Declared struct {
	Location string `json:"location"`
	Digest   string `json:"digest"`
}

// Rejection is a release that was rolled back.
type Rejection struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	// From is the number of the revision that the rollback has left.
	From int `json:"from"`
}

// Approval lets the bundle with one digest in.
type Approval struct {
	Name   string `json:"name"`
	Digest string `json:"digest"`
	By     string `json:"by,omitempty"`
}

// Sighting returns the entry with a release's name, or nil.
func (r Releases) Sighting(name string) *desired.Sighting {
	return find(r.Seen, func(s desired.Sighting) bool { return s.Name == name })
}

// IsRejected reports whether the release with a name was rolled back.
func (r Releases) IsRejected(name string) bool {
	return slices.ContainsFunc(r.Rejected, func(rejected Rejection) bool { return rejected.Name == name })
}

// WithoutLastRollback returns the rejections that stay after psm retry, which undoes one rollback.
func (r Releases) WithoutLastRollback() (kept []Rejection) {
	for _, rejected := range r.Rejected {
		if rejected.From != r.Rejected[len(r.Rejected)-1].From {
			kept = append(kept, rejected)
		}
	}
	return kept
}

// ReleaseName is the revision's name in its catalog, or else its CSV's name.
func (r Revision) ReleaseName() string { return cmp.Or(r.Release.Name, r.CSV) }

// BundleDigest identifies the bundle as it was published, whatever the spec has changed in it. It is empty for a folder.
func (r Revision) BundleDigest() string {
	return cmp.Or(r.Release.Digest, desired.ImageDigest(r.Image))
}

// Waiting is a release that psm has not put in force yet.
type Waiting struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	// Digest is what an approval names. It is empty until psm has read the bundle.
	Digest  string `json:"digest,omitempty"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
	// Until is zero unless the passing of time ends the wait.
	Until     metav1.Time `json:"until,omitzero"`
	NewRights []string    `json:"newRights,omitempty"`
	// Declared is set if the spec names the very release. Otherwise psm has picked it, or a moved tag has brought it.
	Declared bool `json:"declared,omitempty"`
	// Revision is the digest of the content in the waiting slot, and Secret is set if that is stored in Secrets.
	Revision string `json:"revision,omitempty"`
	Secret   bool   `json:"secret,omitempty"`
}

// waitingSlot is beyond the slots that a history uses.
const waitingSlot = 99

// Entry says where the waiting revision's content is stored, for psm diff.
func (w Waiting) Entry() Revision {
	return Revision{Digest: w.Revision, Slot: waitingSlot, Secret: w.Secret}
}
