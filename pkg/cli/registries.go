package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/image"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/openshift"
	"github.com/psm-project/psm/pkg/internal/signature"
	"github.com/psm-project/psm/pkg/internal/source"
	"github.com/psm-project/psm/pkg/internal/state"
)

// registryFlags is the flags that say how to reach registries, and which images to trust.
type registryFlags struct {
	verifyKeys keyFiles
	mirrors    []string
	// pullSecret is a flag of start alone. The other commands take it from the controller's settings.
	pullSecret string
	// usesClusterProxy is set by start alone, since the other commands usually run outside the cluster's network.
	usesClusterProxy bool
}

func (f *registryFlags) bindRegistries(flags *pflag.FlagSet) {
	flags.Var(&f.verifyKeys, "verify-key", "take only images that a PEM public key in this file has signed; repeatable")
	flags.StringArrayVar(&f.mirrors, "registry-mirror", nil, "SOURCE=MIRROR: try MIRROR first for the images below SOURCE; repeatable")
}

// adoptRegistries takes an instance's stored value for each flag that was not given.
func (f *registryFlags) adoptRegistries(flags *pflag.FlagSet, stored state.Settings) {
	f.pullSecret = stored.PullSecret
	unlessGiven(flags, "verify-key", &f.verifyKeys, stored.VerifyKeys)
	unlessGiven(flags, "registry-mirror", &f.mirrors, stored.RegistryMirrors)
}

// registries sends no request. c is nil for a command that works offline, and home is the instance's namespace.
func (f *registryFlags) registries(c *kube.Client, home string) (source.Registries, error) {
	var r source.Registries
	for _, text := range f.verifyKeys {
		keys, err := signature.ParseKeys([]byte(text))
		if err != nil {
			return r, fmt.Errorf("the controller's stored --verify-key %w", err)
		}
		r.Keys = append(r.Keys, keys...)
	}
	for at, text := range f.mirrors {
		mirror, err := image.ParseMirror(text)
		if err != nil { // the text may hold a login
			return r, fmt.Errorf("--registry-mirror number %d %w", at+1, err)
		}
		r.Mirrors = append(r.Mirrors, mirror)
	}
	if c == nil {
		return r, nil
	}
	r.DefaultPullSecret = desired.Key{Namespace: home, Name: f.pullSecret}
	r.Cluster = openshift.NewImages(c, f.usesClusterProxy).Get
	r.Secret = func(ctx context.Context, namespace, name string) (*corev1.Secret, error) {
		secret := &corev1.Secret{}
		return secret, c.Get(ctx, desired.Key{Namespace: namespace, Name: name}, secret)
	}
	return r, nil
}

// keyFiles is a flag that names files, and holds their public keys as PEM.
type keyFiles []string

func (k *keyFiles) String() string { return "" }

func (k *keyFiles) Type() string { return "file" }

func (k *keyFiles) Set(path string) error {
	if path == "" {
		return errors.New("give a file with PEM public keys, such as cosign.pub")
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	keys, err := signature.ParseKeys(text)
	if err != nil {
		return fmt.Errorf("the file %w", err)
	}
	for _, key := range keys {
		*k = append(*k, key.PEM())
	}
	return nil
}
