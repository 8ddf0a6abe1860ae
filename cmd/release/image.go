package main

import (
	"bytes"
	"encoding/pem"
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
	"golang.org/x/crypto/x509roots/fallback/bundle"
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

// buildImage has no base, as the binary is static.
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
	members := []member{
		folder("bin/"), fileFrom("bin/psm", o.binary(p), 0o755),
		folder("etc/"), folder("etc/ssl/"), folder("etc/ssl/certs/"), fileWith("etc/ssl/certs/ca-certificates.crt", rootCertificates()),
		folder("manifests/"),
	}
	payload := filepath.Join(o.root, "manifests", "cvo")
	files, err := os.ReadDir(payload)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		members = append(members, fileFrom("manifests/"+file.Name(), filepath.Join(payload, file.Name()), 0o644))
	}
	packed, err := pack(members...)
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed)), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer))
}

// rootCertificates lets psm pull bundles from public registries. They come from a module, so the image is the same on every machine.
func rootCertificates() []byte {
	var roots []byte
	for root := range bundle.Roots() {
		if root.Constraint == nil { // PEM cannot carry one
			roots = append(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return roots
}
