package dependency

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/psm-project/psm/pkg/internal/resolve"
)

func TestInClusterAddressSuggestsAPortForward(t *testing.T) {
	s := &session{Resolver: &Resolver{}}
	key := resolve.CatalogKey{Namespace: "olm", Name: "community"}
	for address, suggested := range map[string]bool{
		"community.olm.svc:50051": true, "community.olm.svc.cluster.local:50051": true, "127.0.0.1:50051": false,
	} {
		want := "refused"
		if suggested {
			want += "; from outside the cluster, forward its port and pass --catalog-address olm/community=127.0.0.1:PORT"
		}
		assert.Equal(t, want, s.explain(t.Context(), key, address, errors.New("refused")))
	}
}
