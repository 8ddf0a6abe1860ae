package health

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/state"
)

// Wanted is what a CSV asks of one Deployment.
type Wanted struct {
	Name      string
	Replicas  int32
	Selector  *metav1.LabelSelector
	PodLabels map[string]string
	// digest covers the Deployment's spec except the values in env, which OLM may override.
	digest string
	env    map[string]string
	// configured covers the whole spec with a Subscription's config. It is empty if there is no such config.
	configured string
}

// WithConfig returns copies of wanted that also know the CSV as a Subscription's config changes it.
func WithConfig(wanted []*Wanted, configured *v1alpha1.ClusterServiceVersion) (all []*Wanted) {
	digests := map[string]string{}
	for _, w := range WantedBy(configured) {
		digests[w.Name] = w.digestWithout(nil)
	}
	for _, w := range wanted {
		own := *w
		own.configured = digests[w.Name]
		all = append(all, &own)
	}
	return all
}

// changedSince reports whether OLM has another spec to install. Moving a Subscription's config into the CSV changes nothing for OLM.
func (w *Wanted) changedSince(last state.Install) bool {
	return last.Spec != w.digestWithout(last.Overridden) && (last.Configured == "" || last.Configured != cmp.Or(w.configured, w.digestWithout(nil)))
}

// WantedBy describes a CSV's deployments.
func WantedBy(csv *v1alpha1.ClusterServiceVersion) []*Wanted {
	// OLM copies the CSV's annotations onto the pods. It updates its own annotations there without psm.
	annotations := maps.Clone(csv.Annotations)
	for _, key := range []string{"olm.operatorGroup", "olm.operatorNamespace", "olm.targetNamespaces"} {
		delete(annotations, key)
	}
	var all []*Wanted
	for _, d := range csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs {
		spec := d.Spec.DeepCopy()
		w := &Wanted{Name: d.Name, Replicas: ptr.Deref(spec.Replicas, 1), Selector: spec.Selector, PodLabels: spec.Template.Labels}
		w.env = envOf(&spec.Template.Spec)
		for _, containers := range [][]corev1.Container{spec.Template.Spec.InitContainers, spec.Template.Spec.Containers} {
			for _, c := range containers {
				for i := range c.Env {
					c.Env[i].Value = ""
				}
			}
		}
		spec.RevisionHistoryLimit = nil // OLM sets its own
		for key, value := range annotations {
			metav1.SetMetaDataAnnotation(&spec.Template.ObjectMeta, key, value)
		}
		w.digest = desired.DigestOf(spec)
		all = append(all, w)
	}
	return all
}

func (w *Wanted) digestWithout(overridden []string) string {
	if len(w.env) == 0 {
		return w.digest
	}
	env := maps.Clone(w.env)
	for _, name := range overridden {
		delete(env, name)
	}
	return w.digest + desired.DigestOf(env)[:8]
}

func (o *Observation) specDigest() string {
	var digests []string
	for _, w := range o.Workloads {
		digests = append(digests, w.digestWithout(nil))
	}
	return desired.DigestOf(digests)
}

// installs finds the Deployments that OLM has not yet given the CSV's current spec.
// A CSV has no observedGeneration and OLM overrides fields, so psm remembers which spec each Deployment was made from.
func (o *Observation) installs() (installs map[string]state.Install, lagging []string) {
	installs = map[string]state.Install{}
	for _, w := range o.Workloads {
		last, known := o.Previous.Installs[w.Name]
		switch d := w.Deployment; {
		case d == nil && known:
			installs[w.Name] = last
		case d == nil:
		case d.Owner != o.CSV.Name && o.Predecessor != nil:
			lagging = append(lagging, w.Name)
		case known && w.changedSince(last) && !d.installedSince(last, o.CSV.Written):
			last.Deployment = d.Install
			installs[w.Name], lagging = last, append(lagging, w.Name)
		default:
			installs[w.Name] = w.install()
		}
	}
	return installs, lagging
}

func (d *Deployment) installedSince(last state.Install, csvWritten time.Time) bool {
	if last.Deployment == "" {
		return d.Written.After(csvWritten)
	}
	return d.Install != last.Deployment
}

func (w Workload) install() state.Install {
	install := state.Install{Deployment: w.Deployment.Install, Configured: w.configured}
	for _, name := range slices.Sorted(maps.Keys(w.env)) {
		if w.Deployment.Env[name] != w.env[name] {
			install.Overridden = append(install.Overridden, name)
		}
	}
	install.Spec = w.digestWithout(install.Overridden)
	return install
}

// BeforeChange completes installs from a CSV that psm is about to change, for the Deployments that psm has not seen yet.
func BeforeChange(installs map[string]state.Install, before []*Wanted) map[string]state.Install {
	result := map[string]state.Install{}
	for _, w := range before {
		result[w.Name] = state.Install{Spec: w.digestWithout(nil), Configured: w.configured}
	}
	maps.Copy(result, installs)
	return result
}
