package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// localTag is the image that manifests/kubernetes names.
const localTag = "localhost/psm:devel"

func writeImage(o options, p platform) error {
	image, err := buildImage(o, p)
	if err != nil {
		return fmt.Errorf("build the image: %w", err)
	}
	if o.push == "" {
		path := filepath.Join(o.out, "psm-image.tar")
		if err := tarball.WriteToFile(path, name.MustParseReference(localTag), image); err != nil {
			return err
		}
		fmt.Println("Wrote", localTag, "to", path)
		return nil
	}
	// Strict, so that a short name is not pushed to a public registry by default.
	reference, err := name.NewTag(o.push, name.StrictValidation)
	if err != nil {
		return fmt.Errorf("IMAGE must be REGISTRY/REPOSITORY:TAG: %w", err)
	}
	if err := remote.Write(reference, image, remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("push %s: %w", reference, err)
	}
	fmt.Println("Pushed", reference)
	return nil
}

// buildImage has no base: the binary is static, and a pod's account brings the only certificates that it needs.
func buildImage(o options, p platform) (v1.Image, error) {
	layer, err := buildLayer(o, p)
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{OS: p.os, Architecture: p.arch, RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{
		Entrypoint: []string{"/bin/psm"}, User: "65532:65532", // runAsNonRoot needs a number
		Labels: map[string]string{
			"io.openshift.release.operator":     "true",
			"org.opencontainers.image.version":  o.version,
			"org.opencontainers.image.licenses": "Apache-2.0",
		},
	}})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

func buildLayer(o options, p platform) (v1.Layer, error) {
	members := []member{{"bin/", "", 0o755}, {"bin/psm", o.binary(p), 0o755}, {"manifests/", "", 0o755}}
	payload := filepath.Join(o.root, "manifests", "cvo")
	files, err := os.ReadDir(payload)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		members = append(members, member{"manifests/" + file.Name(), filepath.Join(payload, file.Name()), 0o644})
	}
	packed, err := pack(members...)
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed)), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer))
}
