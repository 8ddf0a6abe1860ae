package bundle

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/psm-project/psm/test/fixture"
)

func TestImagePullSecrets(t *testing.T) {
	own := fixture.WithCSV(func(csv *fixture.CSV) {
		fixture.Deployment(csv).Template.Spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "own"}}
	})
	revision, _, err := read(t, "imagePullSecrets: [{name: mirror}, {name: own}]", own)
	require.NoError(t, err)
	assert.Equal(t, []corev1.LocalObjectReference{{Name: "own"}, {Name: "mirror"}}, fixture.Deployment(revision.CSV).Template.Spec.ImagePullSecrets)

	without, _, err := read(t, "imagePullSecrets: []", own)
	require.NoError(t, err)
	plain, _, err := Read("w", fixture.NewBundle("w", own).FS(), Options{Namespace: without.CSV.Namespace})
	require.NoError(t, err)
	assert.Equal(t, plain.Digest(), without.Digest())
	assert.NotEqual(t, plain.Digest(), revision.Digest())

	_, _, err = Read("w", fixture.NewBundle("w").FS(), Options{Namespace: "a", ImagePullSecrets: []corev1.LocalObjectReference{{Name: "a/b"}}})
	assert.ErrorContains(t, err, `spec.imagePullSecrets[0].name: "a/b" is no Secret's name`)
}
