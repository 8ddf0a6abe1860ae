// Package olm is a model of what olm-operator, the Deployment controller, the kubelet and the garbage collector do in one namespace.
//
// It has no client and no clock. A test makes a client's writes (writes.go), lets the controllers take steps in any order (steps.go), and
// says when a deadline passes. The harness runs the same model against an API server, and `make test-olm` compares that with the real OLM.
package olm

import (
	"fmt"
	"hash/fnv"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/types"
)

// Namespace is the model's whole state. The zero value is an empty namespace with an OperatorGroup.
type Namespace struct {
	CSVs         []*CSV
	Deployments  []*Deployment
	Certificates []Certificate
	// ArmedCRDs names the CRDs whose spec.conversion has a webhook with a caBundle. Changing it queues no CSV.
	ArmedCRDs []string

	created int
}

// Owner is an owner reference to a CSV. One that is deleted and created again is another owner.
type Owner struct {
	Name string
	UID  types.UID
}

// Status is what OLM says of a CSV.
type Status struct {
	Phase   v1alpha1.ClusterServiceVersionPhase
	Reason  v1alpha1.ConditionReason
	Message string
}

// CSV is a ClusterServiceVersion, with the facts that OLM looks up about it.
type CSV struct {
	Name        string
	UID         types.UID
	Replaces    string
	OwnedCRDs   []string
	Deployments []DeploymentSpec
	Status      Status
	// ConversionCRDs names the CRDs that the CSV's conversion webhooks convert.
	ConversionCRDs []string

	// RequirementsUnmet says that a CRD, a ServiceAccount or a rule is missing. Changing it does not queue the CSV.
	RequirementsUnmet bool
	// NotUpgradeable is why the CSV's OperatorCondition holds back a successor, or empty if it does not.
	NotUpgradeable string
	// GroupFailure is the status that the CSV gets for want of one OperatorGroup that fits, or zero if there is one.
	GroupFailure Status
	// InstallTimedOut says that the CSV has been Installing for five minutes.
	InstallTimedOut bool

	// Finalizer is OLM's, and OtherFinalizer anyone else's.
	Finalizer, OtherFinalizer bool
	Terminating               bool
	// Queued says that OLM has a reason to sync the CSV. Without one it does nothing until its resync.
	Queued bool
}

// Owner returns a reference to the CSV.
func (c *CSV) Owner() Owner { return Owner{Name: c.Name, UID: c.UID} }

// Template is a pod template.
type Template struct {
	// Image cannot be pulled if it contains "missing".
	Image string
	// Digest stands for the other fields.
	Digest string
	// CSV and Certificate are set by OLM, so that pods are replaced under a new name or a new certificate.
	CSV, Certificate string
}

// Runs reports whether a pod of the template gets ready.
func (t Template) Runs() bool { return !strings.Contains(t.Image, "missing") }

// DeploymentSpec is what a CSV asks of a Deployment.
type DeploymentSpec struct {
	Name     string
	Selector string
	Template Template
	Replicas int32
	// MaxUnavailable is the rolling update's, as a number of pods. Recreate is the other strategy.
	MaxUnavailable int32
	Recreate       bool
	// ServesWebhook has OLM issue a certificate for the Deployment.
	ServesWebhook bool
}

// Hash is the value that OLM gives the label olm.deployment-spec-hash.
func (s DeploymentSpec) Hash() string {
	hash := fnv.New64a()
	fmt.Fprintf(hash, "%#v", s)
	return fmt.Sprintf("%x", hash.Sum64())
}

// Deployment is a live Deployment with its pods.
type Deployment struct {
	Spec   DeploymentSpec
	Owners []Owner
	// OwnerLabel is olm.owner, by which OLM finds the Deployment. HashLabel is olm.deployment-spec-hash.
	OwnerLabel, HashLabel string
	Pods                  []Pod
	Status                DeploymentStatus
}

// DeploymentStatus is what the Deployment controller last reported.
type DeploymentStatus struct {
	// Observed is the spec that the rest is about.
	Observed                 DeploymentSpec
	Replicas, Updated, Ready int32
	Available                bool
	DeadlineExceeded         bool
}

// Pod is one replica of a Deployment.
type Pod struct {
	// Name is for the caller: the model leaves it empty in the pods that it adds.
	Name     string
	Template Template
	Ready    bool
}

// Certificate is the Secret that OLM issues for a Deployment that serves a webhook.
type Certificate struct {
	Deployment string
	Serial     string
	Owners     []Owner
}

// CSV returns the named one, or nil.
func (n *Namespace) CSV(name string) *CSV {
	return find(n.CSVs, func(c *CSV) bool { return c.Name == name })
}

// Deployment returns the named one, or nil.
func (n *Namespace) Deployment(name string) *Deployment {
	return find(n.Deployments, func(d *Deployment) bool { return d.Spec.Name == name })
}

// Phases returns each CSV's phase by its name.
func (n *Namespace) Phases() map[string]v1alpha1.ClusterServiceVersionPhase {
	phases := map[string]v1alpha1.ClusterServiceVersionPhase{}
	for _, csv := range n.CSVs {
		phases[csv.Name] = csv.Status.Phase
	}
	return phases
}

// Serving returns the images of the ready pods, sorted and each once.
func (n *Namespace) Serving() []string {
	var images []string
	for _, deployment := range n.Deployments {
		for _, pod := range deployment.Pods {
			if pod.Ready {
				images = append(images, pod.Template.Image)
			}
		}
	}
	slices.Sort(images)
	return slices.Compact(images)
}

// Clone returns a copy that shares nothing with n.
func (n *Namespace) Clone() *Namespace {
	clone := &Namespace{created: n.created, ArmedCRDs: slices.Clone(n.ArmedCRDs)}
	for _, csv := range n.CSVs {
		clone.CSVs = append(clone.CSVs, csv.clone())
	}
	for _, deployment := range n.Deployments {
		copied := *deployment
		copied.Owners, copied.Pods = slices.Clone(copied.Owners), slices.Clone(copied.Pods)
		clone.Deployments = append(clone.Deployments, &copied)
	}
	for _, certificate := range n.Certificates {
		certificate.Owners = slices.Clone(certificate.Owners)
		clone.Certificates = append(clone.Certificates, certificate)
	}
	return clone
}

func (c *CSV) clone() *CSV {
	clone := *c
	clone.OwnedCRDs, clone.Deployments = slices.Clone(c.OwnedCRDs), slices.Clone(c.Deployments)
	clone.ConversionCRDs = slices.Clone(c.ConversionCRDs)
	return &clone
}

// String prints the whole state, an object a line.
func (n *Namespace) String() string {
	var text strings.Builder
	for _, csv := range n.CSVs {
		fmt.Fprintf(&text, "CSV %+v\n", *csv)
	}
	for _, deployment := range n.Deployments {
		fmt.Fprintf(&text, "Deployment %+v\n", *deployment)
	}
	for _, certificate := range n.Certificates {
		fmt.Fprintf(&text, "Certificate %+v\n", certificate)
	}
	for _, crd := range n.ArmedCRDs {
		fmt.Fprintf(&text, "Armed CRD %s\n", crd)
	}
	return text.String()
}

func find[T any](items []*T, matches func(*T) bool) *T {
	if at := slices.IndexFunc(items, matches); at >= 0 {
		return items[at]
	}
	return nil
}
