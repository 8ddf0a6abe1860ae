package image

import (
	"archive/tar"
	"bytes"
	"io"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func labelled(t *testing.T, label, value string, layers ...[]byte) v1.Image {
	t.Helper()
	img, err := mutate.Config(imageWith(t, layers...), v1.Config{Labels: map[string]string{label: value}})
	require.NoError(t, err)
	return img
}

func contentOrDangling(_ string, content io.Reader) (string, error) {
	if data, err := io.ReadAll(content); err == nil {
		return string(data), nil
	}
	return "dangling", nil
}

func TestReadCatalog(t *testing.T) {
	type files = map[string]string
	symlink := func(path, target string) entry { return withLink(tar.TypeSymlink, path, target) }
	base := layer(withFile("configs/a", "old"), withFile("./configs/p/b", "old"), withFile("opt/c", "outside"), withFile("configs-2/d", "beside"))
	for name, tc := range map[string]struct {
		upper   []byte
		want    files
		wantErr string
	}{
		"an upper file":          {upper: layer(withFile("/configs/a", "new")), want: files{"a": "new", "p/b": "old"}},
		"a folder written again": {upper: layer(withLink(tar.TypeDir, "configs/p/", "")), want: files{"a": "old", "p/b": "old"}},
		"a whiteout of a folder": {upper: layer(withFile("configs/.wh.p", "")), want: files{"a": "old"}},
		"a whiteout in its file's layer": {
			upper: layer(withFile("configs/a", "new"), withFile("configs/.wh.a", "")), want: files{"a": "new", "p/b": "old"},
		},
		"an opaque whiteout that comes last": {
			upper: layer(withFile("configs/p/e", "new"), withFile("configs/.wh..wh..opq", "")), want: files{"p/e": "new"},
		},
		"a file in place of a folder": {upper: layer(withFile("configs/p", "new")), want: files{"a": "old", "p": "new"}},
		"a link within":               {upper: layer(symlink("configs/p/e", "../a")), want: files{"a": "old", "p/b": "old", "p/e": "old"}},
		"a link out":                  {upper: layer(symlink("configs/a", "../../../opt/c")), want: files{"a": "outside", "p/b": "old"}},
		"a link to a folder outside":  {upper: layer(symlink("configs/p", "/opt")), want: files{"a": "old", "p/c": "outside"}},
		"the folder is a link":        {upper: layer(symlink("configs", "opt"), withFile("configs/e", "new")), want: files{"c": "outside", "e": "new"}},
		"a hard link to a hidden file": {
			upper: layer(withLink(tar.TypeLink, "configs/a", "opt/c"), withFile(".wh.opt", "")), want: files{"a": "outside", "p/b": "old"},
		},
		"cycles": {
			upper: layer(symlink("configs/a", "a"), symlink("configs/p/up", ".."), symlink("configs/root", "/")), want: files{"a": "dangling", "p/b": "old"},
		},
		"no folder":              {upper: layer(withFile(".wh.configs", "")), wantErr: `lacks the folder "/configs"`},
		"a long path":            {upper: layer(withFile(strings.Repeat("a/", 3000)+"c", "")), wantErr: "limit of 4096 bytes"},
		"a layer that is no tar": {upper: bytes.Repeat([]byte("x"), 1024), wantErr: "a layer is damaged"},
		"a layer that is cut":    {upper: layer(withFile("configs/a", strings.Repeat("x", 2000)))[:1000], wantErr: "a layer is damaged"},
	} {
		t.Run(name, func(t *testing.T) {
			var read, total int64
			got, err := ReadCatalog(labelled(t, CatalogLabel, "/configs/", base, tc.upper), func(r, all int64) { read, total = r, all }, contentOrDangling)
			if tc.wantErr != "" {
				require.ErrorContains(t, err, tc.wantErr)
				require.ErrorIs(t, err, ErrContent)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, tc.want, got)
			assert.GreaterOrEqual(t, total, int64(len(base)+len(tc.upper)))
			assert.Equal(t, total, read)
		})
	}
}

func TestAnImageThatIsNoFileBasedCatalog(t *testing.T) {
	for label, want := range map[string]string{"other": "lacks the label " + CatalogLabel, "operators.operatorframework.io.index.database.v1": "opm migrate"} {
		_, err := ReadCatalog(labelled(t, label, "/configs", layer(withFile("configs/a", ""))), nil, contentOrDangling)
		require.ErrorIs(t, err, ErrContent)
		require.ErrorContains(t, err, want)
	}
}
