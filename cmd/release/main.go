// Command release packs binaries that the Makefile has built, as an image or as archives.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// options are what both commands take.
type options struct {
	root, out, version string
	// push is the image's reference in a registry. Without it the image goes to a tarball.
	push string
}

// platform is one target of the build, such as linux and amd64.
type platform struct{ os, arch string }

func (o options) binary(p platform) string {
	return filepath.Join(o.root, "bin", p.os+"-"+p.arch, "psm")
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run() error {
	var o options
	flag.StringVar(&o.root, "root", ".", "top of the source tree")
	flag.StringVar(&o.out, "out", "dist", "folder to write to")
	flag.StringVar(&o.version, "version", "devel", "psm's version")
	flag.StringVar(&o.push, "push", "", "push the image to this reference")
	flag.Parse()
	platforms, err := parsePlatforms(flag.Args()[min(1, flag.NArg()):])
	if err = errors.Join(err, os.MkdirAll(o.out, 0o755)); err != nil {
		return err
	}
	switch {
	case flag.Arg(0) == "image" && len(platforms) == 1:
		return writeImage(o, platforms[0])
	case flag.Arg(0) == "archives" && len(platforms) > 0:
		return writeArchives(o, platforms)
	}
	return errors.New("usage: release [flags] image OS-ARCH | archives OS-ARCH [OS-ARCH ...]")
}

func parsePlatforms(names []string) ([]platform, error) {
	var platforms []platform
	for _, name := range names {
		system, arch, found := strings.Cut(name, "-")
		if !found {
			return nil, fmt.Errorf("%q is not OS-ARCH, such as linux-amd64", name)
		}
		platforms = append(platforms, platform{system, arch})
	}
	return platforms, nil
}
