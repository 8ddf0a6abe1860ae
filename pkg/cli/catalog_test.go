package cli

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const sampleCatalog = `{schema: olm.package, name: w, defaultChannel: stable}
--- {schema: olm.channel, package: w, name: stable, entries: [{name: w.v1.9.0, replaces: old-v1.0.0}, {name: w.v1.10.0, replaces: w.v1.9.0}]}
--- {schema: olm.channel, package: w, name: beta, entries: [{name: w.v1.9.0}]}
--- {schema: olm.bundle, package: w, name: w.v1.9.0, image: i, properties: [{type: olm.package, value: {packageName: w, version: 1.9.0}},
  {type: olm.package.required, value: {packageName: certs, versionRange: ">1.0.0"}}]}
--- {schema: olm.bundle, package: w, name: w.v1.10.0, image: i, properties: [{type: olm.package, value: {packageName: w, version: 1.10.0}}]}
--- {schema: olm.deprecations, package: w, entries: [{reference: {schema: olm.channel, name: beta}, message: use stable}]}
--- {schema: olm.package, name: x}
`

func TestCatalogCommand(t *testing.T) {
	folder := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(folder, "catalog.yaml"), []byte(sampleCatalog), 0o600))
	t.Chdir(folder)
	for line, c := range map[string]struct {
		code           int
		stdout, stderr string
	}{
		".":                                {0, "1.10.0   stable           beta, stable  -\nx        -        -                -             broken:", ""},
		". -o json":                        {0, "\"name\": \"w\",\n      \"version\": \"1.10.0\"", ""},
		". w":                              {0, "needs certs >1.0.0\n1.10.0   w.v1.10.0  w.v1.9.0    -\n\nA first install from the channel stable", ""},
		". w -o json":                      {0, `"install": "w.v1.10.0"`, ""},
		". w --channel beta":               {0, "takes w.v1.9.0.", "the channel beta is deprecated: use stable"},
		". w --version >2":                 {0, "The channel stable has no release in the range >2.", ""},
		". w --from v1.9.0":                {0, "1.10.0   w.v1.10.0  w.v1.9.0  -\n\nThe path ends: 1.10.0 is the highest", ""},
		". w --from 1.0.0 --version <1.10": {0, "needs certs >1.0.0\n\nThe path ends: 1.10.0 follows 1.9.0, and is outside", "is named old-v1.0.0"},
		". w --from w.v1.10.0 -o json":     {0, `"items": [],`, ""},
		". w --from 1.9":                   {1, "", `--from: "1.9" is no version`},
		". w --version new":                {1, "", `--version: "new" is no range`},
		". w --channel fast":               {1, "", "name one of beta, stable"},
		". x":                              {1, "", "package x is broken"},
		". --from 1.0.0":                   {1, "", "name the package"},
		"":                                 {1, "", "give a catalog"},
		"catalogsource://olm/community":    {1, "", "no cluster is configured"},
	} {
		t.Run(line, func(t *testing.T) {
			code, stdout, stderr := command("catalog " + line).run(t)
			assert.Equal(t, c.code, code, stderr)
			assert.Contains(t, stdout, c.stdout)
			assert.Contains(t, stderr, c.stderr)
			assert.Equal(t, c.stderr == "", stderr == "", stderr)
		})
	}
}

func TestOnlyALongPullShowsItsProgress(t *testing.T) {
	var out bytes.Buffer
	var now time.Time
	progress := newPullProgress(&out, func() time.Time { return now })
	for second := range int64(8) {
		progress.show(second*1e6, 8e6)
		now = now.Add(time.Second)
	}
	progress.clear()
	assert.Equal(t, "Pulling the catalog: 1.0 of 8.0 MB\nPulling the catalog: 6.0 of 8.0 MB\n", out.String())
}
