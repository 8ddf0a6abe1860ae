package component

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Option changes a CSV in place. It fails if what it changes is not there.
type Option func(*v1alpha1.ClusterServiceVersion) error

// WithName names the CSV. Its deployments keep their names.
func WithName(name string) Option {
	return func(csv *v1alpha1.ClusterServiceVersion) error {
		if reasons := validation.IsDNS1123Subdomain(name); len(reasons) > 0 {
			return fmt.Errorf("%q is not a valid name: %s", name, reasons[0])
		}
		csv.Name = name
		return nil
	}
}

// WithNamespace places the CSV in a namespace.
func WithNamespace(namespace string) Option {
	return func(csv *v1alpha1.ClusterServiceVersion) error {
		if reasons := validation.IsDNS1123Label(namespace); len(reasons) > 0 {
			return fmt.Errorf("%q is not a valid namespace: %s", namespace, reasons[0])
		}
		csv.Namespace = namespace
		return nil
	}
}

// WithImage sets a container's image.
func WithImage(deployment, container, image string) Option {
	return onContainer(deployment, container, func(c *corev1.Container) error {
		if image == "" || strings.ContainsAny(image, " \t\r\n") {
			return fmt.Errorf("%q is not an image reference", image)
		}
		c.Image = image
		return nil
	})
}

// WithRunFlag sets a flag in a container's command. A flag that is there keeps
// its place; a new one is appended as two words, the flag and its value.
func WithRunFlag(deployment, container, flag, value string) Option {
	return onContainer(deployment, container, func(c *corev1.Container) error {
		if len(c.Command) == 0 {
			return errors.New("it has no command to add " + flag + " to")
		}
		at := slices.IndexFunc(c.Command, func(word string) bool { return word == flag || strings.HasPrefix(word, flag+"=") })
		switch {
		case at < 0:
			c.Command = append(c.Command, flag, value)
		case c.Command[at] != flag:
			c.Command[at] = flag + "=" + value
		case at+1 < len(c.Command) && !strings.HasPrefix(c.Command[at+1], "--"):
			c.Command[at+1] = value
		default:
			c.Command = slices.Insert(c.Command, at+1, value)
		}
		return nil
	})
}

// WithReplicas sets a deployment's replica count.
func WithReplicas(deployment string, replicas int32) Option {
	return onDeployment(deployment, func(d *appsv1.DeploymentSpec) error {
		if replicas < 0 {
			return fmt.Errorf("%d is not a replica count", replicas)
		}
		d.Replicas = new(replicas)
		return nil
	})
}

// WithAffinity replaces the affinity of a deployment's pods.
func WithAffinity(deployment string, affinity *corev1.Affinity) Option {
	return onDeployment(deployment, func(d *appsv1.DeploymentSpec) error {
		d.Template.Spec.Affinity = affinity.DeepCopy()
		return nil
	})
}

// WithRollingUpdateStrategy has a deployment roll out with the given limits.
func WithRollingUpdateStrategy(deployment string, limits *appsv1.RollingUpdateDeployment) Option {
	return onDeployment(deployment, func(d *appsv1.DeploymentSpec) error {
		d.Strategy = appsv1.DeploymentStrategy{Type: appsv1.RollingUpdateDeploymentStrategyType, RollingUpdate: limits.DeepCopy()}
		return nil
	})
}

// WithNodeSelector replaces the node selector of a deployment's pods.
func WithNodeSelector(deployment string, selector map[string]string) Option {
	return onDeployment(deployment, func(d *appsv1.DeploymentSpec) error {
		d.Template.Spec.NodeSelector = maps.Clone(selector)
		return nil
	})
}

func onDeployment(name string, change func(*appsv1.DeploymentSpec) error) Option {
	return func(csv *v1alpha1.ClusterServiceVersion) error {
		deployments := csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs
		at := slices.IndexFunc(deployments, func(d v1alpha1.StrategyDeploymentSpec) bool { return d.Name == name })
		if at < 0 {
			return fmt.Errorf("CSV %s has no deployment %q", csv.Name, name)
		}
		if err := change(&deployments[at].Spec); err != nil {
			return fmt.Errorf("deployment %s: %w", name, err)
		}
		return nil
	}
}

func onContainer(deployment, name string, change func(*corev1.Container) error) Option {
	return onDeployment(deployment, func(d *appsv1.DeploymentSpec) error {
		for _, containers := range [][]corev1.Container{d.Template.Spec.Containers, d.Template.Spec.InitContainers} {
			at := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == name })
			if at < 0 {
				continue
			}
			if err := change(&containers[at]); err != nil {
				return fmt.Errorf("container %s: %w", name, err)
			}
			return nil
		}
		return fmt.Errorf("it has no container %q", name)
	})
}
