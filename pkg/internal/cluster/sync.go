package cluster

import (
	"context"
	"fmt"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/kube"
)

// Sync forces want onto the live CSV, or creates it if live is nil, and
// returns it as stored. It is one request, which conflicts if live is stale.
func (c *Cluster) Sync(ctx context.Context, live *drift.Live, want *v1alpha1.ClusterServiceVersion) (*v1alpha1.ClusterServiceVersion, error) {
	return createOrUpdate(ctx, c.csvWriter, live, want)
}

// Preview returns what the server would make of want, and stores nothing.
func (c *Cluster) Preview(ctx context.Context, live *drift.Live, want *v1alpha1.ClusterServiceVersion) (*v1alpha1.ClusterServiceVersion, error) {
	stored, err := createOrUpdate(ctx, client.NewDryRunClient(c.csvWriter), live, want)
	if err != nil {
		return nil, err
	}
	return drift.AsStored(want, stored), nil
}

func createOrUpdate(
	ctx context.Context, writer client.Client, live *drift.Live, want *v1alpha1.ClusterServiceVersion,
) (*v1alpha1.ClusterServiceVersion, error) {
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	csv := &v1alpha1.ClusterServiceVersion{}
	csv.Namespace, csv.Name = want.Namespace, want.Name
	_, err := controllerutil.CreateOrUpdate(ctx, alreadyRead{writer, live}, csv, func() error {
		drift.Force(csv, want)
		csv.ManagedFields = nil // the server keeps its own when none are sent
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("write CSV %s/%s: %w", want.Namespace, want.Name, err)
	}
	return csv, nil
}

// alreadyRead answers CreateOrUpdate's read with the object that the caller
// judged, so that the write is conditional on that very version.
type alreadyRead struct {
	client.Client
	live *drift.Live
}

func (r alreadyRead) Get(_ context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	csv, isCSV := into.(*v1alpha1.ClusterServiceVersion)
	if r.live == nil || !isCSV {
		return apierrors.NewNotFound(v1alpha1.Resource(csvs.Plural), key.Name)
	}
	r.live.CSV.DeepCopyInto(csv)
	return nil
}
