package orphan_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/psm-project/psm/pkg/internal/orphan"
	"github.com/psm-project/psm/pkg/internal/prune"
	"github.com/psm-project/psm/test/harness"
)

func TestListFindsEachObjectOnceDespiteAnUnreadableKind(t *testing.T) {
	w := newWorld(t)
	w.createRole("all", w.OwnerLabels("gone.v1"))
	w.createRole("kind", map[string]string{prune.LabelOwnerKind: "ClusterServiceVersion"})
	w.createRole("namespace", map[string]string{prune.LabelOwnerNamespace: w.Namespace})
	w.createRole("none", nil)
	w.Proxy.Refuse(http.StatusForbidden, func(r harness.Request) bool { return r.Of("apiservices") })

	objects, problems := orphan.List(t.Context(), w.Client)
	var names []string
	for _, object := range objects {
		if name, isOurs := strings.CutPrefix(object.Name, w.Namespace+"-"); isOurs {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	assert.Equal(t, []string{"all", "kind", "namespace"}, names)
	require.Len(t, problems, 1)
	assert.ErrorContains(t, problems[0], "list APIServices")
}

func TestDeleteTakesOnlyWhatWasSeen(t *testing.T) {
	w := newWorld(t)
	role := w.createRole("handed-over", w.OwnerLabels("gone.v1"))
	seen := prune.ObjectOf("ClusterRole", role)
	w.Patch(role, `{"metadata": {"labels": {"olm.owner": "next.v1"}}}`)

	assert.True(t, apierrors.IsConflict(orphan.Delete(t.Context(), w.Client, seen)))
	require.ErrorContains(t, orphan.Delete(t.Context(), w.Client, prune.ObjectOf("CustomResourceDefinition", role)), "does not delete the kind")
	require.NoError(t, orphan.Delete(t.Context(), w.Client, prune.ObjectOf("ClusterRole", role)))
	assert.False(t, w.Exists(role))
}
