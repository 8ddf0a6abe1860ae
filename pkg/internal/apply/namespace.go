package apply

import (
	"context"
	"fmt"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
)

// EnsureNamespace creates a namespace that is missing, and reports whether it did. psm never changes or deletes a namespace.
func EnsureNamespace(ctx context.Context, c *kube.Client, name string) (bool, error) {
	found, err := c.Find(ctx, client.ObjectKey{Name: name}, &corev1.Namespace{})
	if found || apierrors.IsForbidden(err) {
		return false, nil // someone who has rights only in a namespace has that namespace
	}
	if err == nil {
		err = c.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
	if client.IgnoreAlreadyExists(err) != nil {
		return false, fmt.Errorf("create namespace %s: %w", name, err)
	}
	return err == nil, nil
}

// EnsureNamespaces does that for a bundle's namespaces.
func EnsureNamespaces(ctx context.Context, c *kube.Client, revision *desired.Revision) error {
	for _, object := range revision.Objects() {
		if object.Phase != desired.PhaseNamespace {
			break
		}
		if created, err := EnsureNamespace(ctx, c, object.Name); err != nil {
			return err
		} else if created {
			logr.FromContextOrDiscard(ctx).Info("Created a namespace", "csv", revision.Key().String(), "name", object.Name)
		}
	}
	return nil
}
