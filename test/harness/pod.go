package harness

import (
	"maps"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Restrict has the API server hold the namespace's pods to the restricted level.
func (w *World) Restrict() {
	require.Zero(w, w.Kubectl("label", "namespace", w.Namespace, "pod-security.kubernetes.io/enforce=restricted").Code)
}

// RunPod does for a stored Deployment what a kubelet would, with the world's
// folder for its volume. The test fails if the API server forbids psm anything.
func (w *World) RunPod(name string) *Process {
	deployment := &appsv1.Deployment{ObjectMeta: w.Meta(name)}
	require.True(w, w.Exists(deployment))
	pod := &corev1.Pod{ObjectMeta: w.Meta(name), Spec: deployment.Spec.Template.Spec}
	require.NoError(w, w.Cluster.Create(w.Context(), pod.DeepCopy(), client.DryRunAll), "the pod is not admitted")
	for _, volume := range pod.Spec.Volumes {
		if source := volume.ConfigMap; source != nil && (source.Optional == nil || !*source.Optional) {
			require.True(w, w.Exists(&corev1.ConfigMap{ObjectMeta: w.Meta(source.Name)}), "the pod would wait for ConfigMap %s", source.Name)
		}
	}
	w.AwaitRights(pod.Spec.ServiceAccountName)

	container := pod.Spec.Containers[0]
	require.Equal(w, "/bin/psm", container.Command[0])
	var replacements []string
	w.Env = nil
	for key, value := range w.environment(container) {
		w.Env, replacements = append(w.Env, key+"="+value), append(replacements, "$("+key+")", value)
	}
	for _, mount := range container.VolumeMounts {
		replacements = append(replacements, mount.MountPath, w.Folder)
	}
	var args []string
	for _, arg := range append(container.Command[1:], container.Args...) {
		args = append(args, strings.NewReplacer(replacements...).Replace(arg))
	}
	proxy := w.As(pod.Spec.ServiceAccountName)
	w.Proxy = proxy
	w.Cleanup(func() { assert.Empty(w, proxy.Forbidden()) })
	return w.StartWith(args...)
}

func (w *World) environment(container corev1.Container) map[string]string {
	env := map[string]string{}
	for _, source := range container.EnvFrom {
		configMap := &corev1.ConfigMap{ObjectMeta: w.Meta(source.ConfigMapRef.Name)}
		require.True(w, w.Exists(configMap), configMap.Name)
		maps.Copy(env, configMap.Data)
	}
	for _, variable := range container.Env {
		if env[variable.Name] = variable.Value; variable.ValueFrom != nil {
			require.Equal(w, "metadata.namespace", variable.ValueFrom.FieldRef.FieldPath)
			env[variable.Name] = w.Namespace
		}
	}
	return env
}
