package source

import (
	"context"
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	api "github.com/psm-project/psm/pkg/api/v1alpha1"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/image"
	"github.com/psm-project/psm/pkg/internal/signature"
)

func secretsIn(namespace string, data map[string]map[string][]byte) func(context.Context, string, string) (*corev1.Secret, error) {
	return func(_ context.Context, in, name string) (*corev1.Secret, error) {
		if in != namespace || data[name] == nil {
			return nil, apierrors.NewNotFound(corev1.Resource("secrets"), name)
		}
		return &corev1.Secret{Data: data[name]}, nil
	}
}

func TestRequiredKeys(t *testing.T) {
	public, err := os.ReadFile("../signature/testdata/p256.pub")
	require.NoError(t, err)
	keys, err := signature.ParseKeys(public)
	require.NoError(t, err)
	inline, secrets := []string{string(public)}, secretsIn("ops", map[string]map[string][]byte{
		"keys": {"a.pub": public, "b.pub": public, "cosign.key": []byte("x")}, "none": {"key": public}, "bad": {"a.pub": public, "b.pub": []byte("x")},
	})
	for name, tc := range map[string]struct {
		verify                     *api.Verify
		instance, vouched, offline bool
		want                       map[string]int
		wantErr                    string
	}{
		"nothing":                  {want: map[string]int{}},
		"the instance's":           {instance: true, want: map[string]int{"--verify-key": 1}},
		"both, apart":              {verify: &api.Verify{PublicKeys: inline}, instance: true, want: map[string]int{"spec.verify": 1, "--verify-key": 1}},
		"the spec's and a Secret":  {verify: &api.Verify{PublicKeys: inline, Secret: "keys"}, want: map[string]int{"spec.verify": 3}},
		"vouched for":              {verify: &api.Verify{Secret: "absent"}, instance: true, vouched: true, want: map[string]int{}},
		"offline":                  {verify: &api.Verify{PublicKeys: inline, Secret: "keys"}, offline: true, want: map[string]int{"spec.verify": 1}},
		"offline, with a Secret":   {verify: &api.Verify{Secret: "keys"}, offline: true, wantErr: "asks no cluster"},
		"an empty verify":          {verify: &api.Verify{}, instance: true, wantErr: "names no key"},
		"a missing Secret":         {verify: &api.Verify{PublicKeys: inline, Secret: "absent"}, wantErr: "cannot read the Secret ops/absent"},
		"a Secret without a key":   {verify: &api.Verify{Secret: "none"}, wantErr: "ends in .pub"},
		"a Secret with a bad key":  {verify: &api.Verify{Secret: "bad"}, wantErr: "the entry b.pub of Secret ops/bad holds no PEM"},
		"a key that is only blank": {verify: &api.Verify{PublicKeys: []string{""}}, wantErr: "names no key"},
	} {
		t.Run(name, func(t *testing.T) {
			var r request
			r.Namespace, r.Verify = "ops", tc.verify
			key, registries := accessKeyOf(r), &Registries{}
			if key.vouched = tc.vouched; !tc.offline {
				registries.Secret = secrets
			}
			if tc.instance {
				registries.Keys = keys
			}
			assert.Equal(t, len(tc.want) > 0 || tc.wantErr != "", registries.requiresKeys(key))
			access, err := registries.access(t.Context(), key)
			if tc.wantErr != "" {
				require.ErrorContains(t, err, tc.wantErr)
				assert.Equal(t, image.ReasonVerificationFailed, image.ReasonOf(err))
				return
			}
			require.NoError(t, err)
			got := map[string]int{}
			for _, requirement := range access.Required {
				got[requirement.Of] = len(requirement.Keys)
			}
			assert.Equal(t, tc.want, got)
		})
	}
}

func TestAccessKeepsTheDefaultCAAndTheClustersRules(t *testing.T) {
	var unreadable error
	rules := image.Cluster{Policies: []image.Policy{{Name: "p"}}}
	registries := &Registries{
		Secret:            secretsIn("ops", map[string]map[string][]byte{"default": {"ca.crt": []byte("ca")}, "own": {"login": nil}}),
		DefaultPullSecret: desired.Key{Namespace: "ops", Name: "default"},
		Cluster:           func(context.Context) (image.Cluster, error) { return rules, unreadable },
	}
	key := accessKey{secret: desired.Key{Namespace: "ops", Name: "own"}, vouched: true}
	access, err := registries.access(t.Context(), key)
	require.NoError(t, err)
	assert.Contains(t, access.PullSecret.Data, "login")
	assert.Contains(t, access.DefaultSecret.Data, "ca.crt")
	assert.Equal(t, rules, access.Cluster)

	unreadable = errors.New("the API server is down")
	_, err = registries.access(t.Context(), key)
	require.ErrorIs(t, err, unreadable)
}
