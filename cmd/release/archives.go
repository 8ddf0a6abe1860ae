package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
)

// writeArchives writes one for each platform, and their checksums as sha256sum reads them.
func writeArchives(o options, platforms []platform) error {
	var checksums []byte
	for _, p := range platforms {
		archive, err := pack(
			fileFrom("psm", o.binary(p), 0o755),
			symlink("kubectl-psm", "psm"),
			fileFrom("kubectl_complete-psm", filepath.Join(o.root, "cmd", "psm", "kubectl_complete-psm"), 0o755),
			fileFrom("LICENSE", filepath.Join(o.root, "LICENSE"), 0o644),
		)
		if err != nil {
			return err
		}
		name := fmt.Sprintf("psm-%s-%s-%s.tar.gz", o.version, p.os, p.arch)
		if err := os.WriteFile(filepath.Join(o.out, name), archive, 0o644); err != nil {
			return err
		}
		checksums = fmt.Appendf(checksums, "%x  %s\n", sha256.Sum256(archive), name)
		fmt.Println("Wrote", filepath.Join(o.out, name))
	}
	return os.WriteFile(filepath.Join(o.out, "checksums.txt"), checksums, 0o644)
}
