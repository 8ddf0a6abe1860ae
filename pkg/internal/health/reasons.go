package health

import (
	"cmp"

	"github.com/psm-project/psm/pkg/internal/desired"
)

// Condition types, in the order in which they are reported.
const (
	InSync               = "InSync"
	Paused               = "Paused"
	Available            = "Available"
	Progressing          = "Progressing"
	Degraded             = "Degraded"
	LoadBalancerManaged  = "LoadBalancerManaged"
	LoadBalancerReady    = "LoadBalancerReady"
	DependenciesResolved = "DependenciesResolved"
	UpToDate             = "UpToDate"
	Deprecated           = "Deprecated"
)

// Reason is a condition's reason. Programs match on these, so none may change.
type Reason string

// Reasons of several conditions.
const (
	AsExpected    Reason = "AsExpected"
	DetailMissing Reason = "DetailMissing"
	Terminating   Reason = "Terminating"
)

// Reasons of InSync.
const (
	Drifted             Reason = "Drifted"
	Fighting            Reason = "Fighting"
	WriteFailed         Reason = "WriteFailed"
	ManifestInvalid     Reason = "ManifestInvalid"
	ManifestClash       Reason = "ManifestClash"
	PrerequisiteMissing Reason = "PrerequisiteMissing"
	ClusterUnreadable   Reason = "ClusterUnreadable"
	OtherInstance       Reason = "OtherInstance"
	CopiedCSV           Reason = "CopiedCSV"
	Replaced            Reason = "Replaced"
	NotInManifests      Reason = "NotInManifests"
	RolloutHeld         Reason = "RolloutHeld"
	RolledBack          Reason = "RolledBack"
	Applying            Reason = "Applying"
)

// Reasons of Paused.
const (
	PauseRequested  Reason = "PauseRequested"
	PauseUnreadable Reason = "PauseUnreadable"
	NotPaused       Reason = "NotPaused"
)

// Reasons of Available.
const (
	CSVMissing            Reason = "CSVMissing"
	NotSeenByOLM          Reason = "NotSeenByOLM"
	NoOperatorGroup       Reason = "NoOperatorGroup"
	RequirementsNotMet    Reason = "RequirementsNotMet"
	ContainerWaiting      Reason = "ContainerWaiting"
	WarningEvent          Reason = "WarningEvent"
	InstallFailed         Reason = "InstallFailed"
	DeploymentUnavailable Reason = "DeploymentUnavailable"
	Installing            Reason = "Installing"
	APIUnavailable        Reason = "APIUnavailable"
	ConversionFailed      Reason = "ConversionFailed"
	CRDMissing            Reason = "CRDMissing"
	ScaledToZero          Reason = "ScaledToZero"
	NoSuccessor           Reason = "NoSuccessor"
)

// Reasons of Progressing and Degraded. Degraded also takes the reason of the condition at fault.
const (
	RollingOut   Reason = "RollingOut"
	NotInstalled Reason = "NotInstalled"
	RolloutStuck Reason = "RolloutStuck"
)

// Reasons of LoadBalancerManaged and LoadBalancerReady.
const (
	NamedByManifest            Reason = "NamedByManifest"
	SelectedByService          Reason = "SelectedByService"
	NoLoadBalancer             Reason = "NoLoadBalancer"
	ServiceNotFound            Reason = "ServiceNotFound"
	LoadBalancerProvisioned    Reason = "LoadBalancerProvisioned"
	SyncLoadBalancerFailed     Reason = "SyncLoadBalancerFailed"
	CreatingLoadBalancerFailed Reason = "CreatingLoadBalancerFailed"
	LoadBalancerPending        Reason = "LoadBalancerPending"
)

// Reasons of DependenciesResolved, besides those of an unresolved dependency.
const (
	NothingRequired  Reason = "NothingRequired"
	AllInstalled     Reason = "AllInstalled"
	InstallNeeded    Reason = "InstallNeeded"
	ResolutionFailed Reason = "ResolutionFailed"
	SubscribeFailed  Reason = "SubscribeFailed"
)

// Reasons of UpToDate, besides RolledBack, PauseRequested and the reasons for which an image is refused.
const (
	AwaitingApproval   Reason = "AwaitingApproval"
	AwaitingMinAge     Reason = "AwaitingMinAge"
	AwaitingWindow     Reason = "AwaitingWindow"
	NotGoodYet         Reason = "NotGoodYet"
	Upgrading          Reason = "Upgrading"
	DependencyMissing  Reason = "DependencyMissing"
	HeldByDependent    Reason = "HeldByDependent"
	KubernetesTooOld   Reason = "KubernetesTooOld"
	NoRelease          Reason = "NoRelease"
	BundleUnusable     Reason = "BundleUnusable"
	CatalogUnavailable Reason = "CatalogUnavailable"
	ReadingCatalog     Reason = "ReadingCatalog"
)

// DeprecatedByPublisher is the reason of Deprecated.
const DeprecatedByPublisher Reason = "DeprecatedByPublisher"

// Enforced reports whether this instance enforces a component whose InSync has this reason.
func (r Reason) Enforced() bool { return r != Replaced && r != NotInManifests && r != OtherInstance }

// FaultReason is InSync's reason while an offer has a fault.
func FaultReason(offer desired.Offer) Reason {
	return cmp.Or(Reason(offer.FaultReason), ManifestInvalid)
}
