package bundle

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
)

// applyConfig writes into the CSV what OLM would write into the Deployments for a Subscription's config, and adds the pull secrets.
func (r *reader) applyConfig() error {
	config := r.options.Config
	if config == nil && len(r.options.ImagePullSecrets) == 0 {
		return nil
	}
	config = cmp.Or(config, &v1alpha1.SubscriptionConfig{})
	if config.Selector != nil {
		r.warnCosmetic("%s: spec.config.selector: has no effect, as in a Subscription; remove it", r.source)
	}
	deployments := r.csv.CSV.Spec.InstallStrategy.StrategySpec.DeploymentSpecs
	for i := range deployments {
		configure(&deployments[i].Spec.Template, config.DeepCopy())
		pod := &deployments[i].Spec.Template.Spec
		pod.ImagePullSecrets = appendNew(pod.ImagePullSecrets, r.options.ImagePullSecrets)
	}
	return r.editCSV(func(configured []byte) ([]byte, error) { return configured, nil })
}

func configure(template *corev1.PodTemplateSpec, config *v1alpha1.SubscriptionConfig) {
	pod := &template.Spec
	for i := range pod.Containers {
		c := &pod.Containers[i]
		c.Env = mergeByName(c.Env, config.Env, func(e corev1.EnvVar) string { return e.Name })
		c.VolumeMounts = mergeByName(c.VolumeMounts, config.VolumeMounts, func(m corev1.VolumeMount) string { return m.Name })
		c.EnvFrom = appendNew(c.EnvFrom, config.EnvFrom)
		c.Resources = *cmp.Or(config.Resources, &c.Resources)
	}
	pod.Volumes = mergeByName(pod.Volumes, config.Volumes, func(v corev1.Volume) string { return v.Name })
	pod.Tolerations = appendNew(pod.Tolerations, config.Tolerations)
	if config.NodeSelector != nil {
		pod.NodeSelector = config.NodeSelector
	}
	if config.Affinity != nil {
		pod.Affinity = overrideAffinity(*cmp.Or(pod.Affinity, &corev1.Affinity{}), *config.Affinity)
	}
	if len(config.Annotations) > 0 {
		maps.Copy(config.Annotations, template.Annotations) // the CSV's own annotations win
		template.Annotations = config.Annotations
	}
}

// mergeByName replaces the first item that has an override's name, and appends the other overrides.
func mergeByName[T any](items, overrides []T, name func(T) string) []T {
	original := len(items)
	for _, override := range overrides {
		if at := slices.IndexFunc(items[:original], func(item T) bool { return name(item) == name(override) }); at >= 0 {
			items[at] = override
		} else {
			items = append(items, override)
		}
	}
	return items
}

func appendNew[T any](items, more []T) []T {
	for _, candidate := range more {
		if !slices.ContainsFunc(items, func(item T) bool { return reflect.DeepEqual(item, candidate) }) {
			items = append(items, candidate)
		}
	}
	return items
}

// overrideAffinity replaces each part that override has. An empty part removes that part, and an empty override removes all.
func overrideAffinity(affinity, override corev1.Affinity) *corev1.Affinity {
	if override == (corev1.Affinity{}) {
		return nil
	}
	return nilIfEmpty(&corev1.Affinity{
		NodeAffinity:    nilIfEmpty(cmp.Or(override.NodeAffinity, affinity.NodeAffinity)),
		PodAffinity:     nilIfEmpty(cmp.Or(override.PodAffinity, affinity.PodAffinity)),
		PodAntiAffinity: nilIfEmpty(cmp.Or(override.PodAntiAffinity, affinity.PodAntiAffinity)),
	})
}

func nilIfEmpty[T any](value *T) *T {
	if value == nil || reflect.ValueOf(*value).IsZero() {
		return nil
	}
	return value
}
