package apply

import (
	"context"
	"fmt"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/psm-project/psm/pkg/internal/desired"
)

// Unestablished says why a CRD is not served yet. It is empty once that is.
func (a *Objects) Unestablished(ctx context.Context, crd desired.Ref) (string, error) {
	var live apiextensionsv1.CustomResourceDefinition
	if err := a.Client.Get(ctx, crd.Key(), &live); err != nil {
		return "", wrap("read", crd, err)
	}
	why := fmt.Sprintf("%s is not established yet", crd)
	for _, c := range live.Status.Conditions {
		switch {
		case c.Type == apiextensionsv1.Established && c.Status == apiextensionsv1.ConditionTrue:
			return "", nil
		case c.Type == apiextensionsv1.NamesAccepted && c.Status == apiextensionsv1.ConditionFalse:
			why += ": " + c.Message
		}
	}
	return why, nil
}
