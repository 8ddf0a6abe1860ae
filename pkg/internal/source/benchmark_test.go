package source

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func folderOf(b *testing.B, manifests int) []string {
	folder := b.TempDir()
	for i := range manifests {
		name := fmt.Sprintf("widget%d.v1", i)
		require.NoError(b, os.WriteFile(filepath.Join(folder, name+".yaml"), []byte(csv(name)), 0o600))
	}
	return []string{folder}
}

func BenchmarkFirstLoadOf1000(b *testing.B) {
	paths := folderOf(b, 1000)
	for b.Loop() {
		require.Len(b, NewLoader("ns", paths).Load().Set.All(), 1000)
	}
}

func BenchmarkPollOf3000(b *testing.B) {
	loader := NewLoader("ns", folderOf(b, 3000))
	loader.Load()
	for b.Loop() {
		loader.Poll()
	}
}
