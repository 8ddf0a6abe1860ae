package catalog

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/psm-project/psm/pkg/internal/channel"
	"github.com/psm-project/psm/pkg/internal/image"
	"github.com/psm-project/psm/pkg/internal/resolve"
	"github.com/psm-project/psm/test/fixture"
)

const deprecations = `{schema: olm.deprecations, package: w, entries: [{reference: {schema: olm.package}, message: "use x\n"},
  {reference: {schema: olm.channel, name: stable}, message: use fast}, {reference: {schema: olm.bundle, name: w.v1.0.0}},
  {reference: {schema: olm.bundle, name: absent}, message: gone}]}`

func version(number, release string) channel.Version {
	v, _ := channel.ParseVersion(number, release)
	return v
}

func TestAPackageAsPeopleSaveIt(t *testing.T) {
	documents := newPackage("w", withDocument(deprecations), withDocument("{schema: example.com/other, name: 7, entries: none}"))
	older := &channel.Release{Package: "w", Name: "w.v1.0.0", Version: version("1.0.0", ""), Image: "registry.example/w:1.0.0"}
	older.Deprecation = deprecatedWithoutMessage
	head := &channel.Release{Package: "w", Name: "w.v1.1.0", Version: version("1.1.0", ""), Image: "registry.example/w:1.1.0"}
	want := &channel.Catalog{Packages: map[string]*channel.Package{"w": {
		Name: "w", DefaultChannel: "stable", Deprecation: "use x", Releases: map[string]*channel.Release{older.Name: older, head.Name: head},
		Channels: map[string]*channel.Channel{
			"stable": {Name: "stable", Deprecation: "use fast", Entries: []*channel.Entry{{Release: older}, {Release: head, Replaces: older.Name}}},
		},
	}}}
	utf16 := func(order unicode.Endianness, text string) string {
		encoded, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
		return encoded
	}
	indented := func(v any) ([]byte, error) { return json.MarshalIndent(v, "", "\t") }
	for name, content := range map[string]string{
		"JSON":                     asJSON(documents),
		"JSON on one line":         encode(documents, json.Marshal, "", ""),
		"indented JSON":            encode(documents, indented, "\r\n", ""),
		"JSON without indentation": strings.ReplaceAll(encode(documents, indented, "", "\n"), "\t", ""),
		"JSON with a long line":    strings.Replace(asJSON(documents), "}\n", strings.Repeat(" ", 9<<20)+"}\n", 1),
		"JSON between separators":  encode(documents, json.Marshal, "", "\n---\n"),
		"JSON files, joined":       encode(documents, json.Marshal, "\ufeff", "\n"),
		"JSON in UTF-16":           utf16(unicode.BigEndian, asJSON(documents)),
		"YAML":                     asYAML(documents),
		"YAML with CRLF and a BOM": "\ufeff" + strings.ReplaceAll(asYAML(documents), "\n", "\r\n"),
		"YAML with CR":             strings.ReplaceAll("# w\n"+asYAML(documents), "\n", "\r"),
		"YAML in UTF-16":           utf16(unicode.LittleEndian, asYAML(documents)),
		"YAML with a directive":    "# olm.package\n%YAML 1.2\n" + asYAML(documents) + "...\n---\n# olm.bundle\n",
		"YAML's flow style":        deprecations + "\n" + asYAML(newPackage("w")),
		"keys in another case":     strings.NewReplacer("replaces:", "Replaces:", "defaultChannel:", "defaultchannel:").Replace(asYAML(documents)),
		"every document twice":     asJSON(documents) + asJSON(documents),
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, want, parseAll(t, files{"catalog": content}))
			inPieces := io.MultiReader(iotest.OneByteReader(strings.NewReader(content[:500])), strings.NewReader(content[500:]))
			file, err := (&parser{}).parse(t.Context(), "catalog", inPieces)
			require.NoError(t, err)
			assert.Equal(t, want, assemble(map[string]*part{"catalog": file}))
		})
	}
}

func TestAChannelNamedLikeANumberKeepsItsDigits(t *testing.T) {
	c := parseAll(t, files{"c.yaml": strings.ReplaceAll(asYAML(newPackage("w")), "stable", "4.10")})
	assert.Equal(t, "4.10", c.Packages["w"].DefaultChannel)
	assert.Contains(t, c.Packages["w"].Channels, "4.10")
}

func TestProperties(t *testing.T) {
	const thing, certs = "{group: example.com, version: v1, kind: Thing}", "{packageName: certs, versionRange: '>=1.0.0'}"
	things, certRange := []resolve.API{api("Thing")}, []resolve.PackageRange{{Package: "certs", Range: ">=1.0.0"}}
	csv := fixture.New()
	csv.Spec.MinKubeVersion = "1.31.0"
	for name, tc := range map[string]struct {
		option option
		want   channel.Release
	}{
		"a provided API":      {withProperty("olm.gvk", thing), channel.Release{Provides: things}},
		"a required API":      {withProperty("olm.gvk.required", thing), channel.Release{RequiresAPIs: things}},
		"a required package":  {withProperty("olm.package.required", certs), channel.Release{RequiresPackages: certRange}},
		"metadata":            {withProperty("olm.csv.metadata", "{minKubeVersion: 1.30.0}"), channel.Release{MinKubeVersion: "1.30.0"}},
		"a CSV in YAML":       {withInlined(fixture.YAML(csv)), channel.Release{MinKubeVersion: "1.31.0"}},
		"a CSV in JSON":       {withInlined(`{"kind": "ClusterServiceVersion", "spec": {"minKubeVersion": "1.32.0"}}`), channel.Release{MinKubeVersion: "1.32.0"}},
		"no CSV":              {withInlined(`{"kind": "Other", "note": "ClusterServiceVersion", "spec": {"minKubeVersion": "1.32.0"}}`), channel.Release{}},
		"an unknown property": {withProperty("olm.maxOpenShiftVersion", "4.18"), channel.Release{}},
		"a constraint of all": {
			withProperty("olm.constraint", "{all: {constraints: [{gvk: "+thing+"}, {all: {constraints: [{package: "+certs+"}]}}]}}"),
			channel.Release{RequiresAPIs: things, RequiresPackages: certRange},
		},
		"a constraint of any": {
			withProperty("olm.constraint", "{any: {constraints: [{gvk: "+thing+"}]}}"), channel.Release{Constraint: "an olm.constraint with any"},
		},
		"a rule within all": {
			withProperty("olm.constraint", "{failureMessage: be certified, all: {constraints: [{gvk: "+thing+"}, {cel: {rule: certified}}]}}"),
			channel.Release{RequiresAPIs: things, Constraint: "the CEL rule certified: be certified"},
		},
		"a new kind of constraint": {withProperty("olm.constraint", "{some: {}}"), channel.Release{Constraint: "an olm.constraint of an unknown kind"}},
		"a required label":         {withProperty("olm.label.required", "{label: x}"), channel.Release{Constraint: `an operator with the label "x"`}},
	} {
		t.Run(name, func(t *testing.T) {
			tc.want.Package, tc.want.Name, tc.want.Version, tc.want.Image = "w", "w.v1.1.0", version("1.1.0", ""), "registry.example/w:1.1.0"
			for _, format := range []func([]object) string{asJSON, asYAML} {
				assert.Equal(t, &tc.want, parseAll(t, files{"c": format(newPackage("w", tc.option))}).Packages["w"].Releases["w.v1.1.0"])
			}
		})
	}
}

func TestAnInvalidPackageSpoilsNoOther(t *testing.T) {
	versioned := func(written string) option {
		return func(d []object) []object {
			return withProperty("olm.package", written)(withField(atHead, "properties", nil)(d))
		}
	}
	for fault, option := range map[string]option{
		"no document with the schema olm.package":   without(atPackage),
		"it has no channel":                         without(atChannel),
		`"w.v1.0.0", which the catalog lacks`:       without(atOlder),
		`lacks its default channel "fast"`:          withField(atPackage, "defaultChannel", "fast"),
		"has no property olm.package":               withField(atHead, "properties", nil),
		"has neither an image nor":                  withField(atHead, "image", ""),
		"has no schema":                             withField(atHead, "schema", ""),
		"has no name":                               withField(atChannel, "name", ""),
		"cannot be a":                               withField(atChannel, "entries", "none"),
		"twice, with different edges":               withField(atChannel, "entries", []object{{"name": "w.v1.1.0"}, {"name": "w.v1.1.0", "replaces": "x"}}),
		`"1.1" is no version`:                       versioned("{packageName: w, version: '1.1'}"),
		`names the package "x"`:                     versioned("{packageName: x, version: 1.1.0}"),
		"twice, with different versions":            withProperty("olm.package", "{packageName: w, version: 2.0.0}"),
		"has no packageName":                        withProperty("olm.package.required", "{}"),
		"is not base64":                             withProperty("olm.bundle.object", "{data: '!'}"),
		`two different channels named "stable"`:     withDocument("{schema: olm.channel, package: w, name: stable}"),
		"with different default channels":           withDocument("{schema: olm.package, name: w, defaultChannel: fast}"),
		"olm.gvk.required of the bundle w.v1.1.0: ": withProperty("olm.gvk.required", "[]"),
	} {
		t.Run(fault, func(t *testing.T) {
			for _, format := range []func([]object) string{asJSON, asYAML} {
				c := parseAll(t, files{"index": format(slices.Concat(newPackage("a"), newPackage("w", option), newPackage("z")))})
				assert.Contains(t, c.Packages["w"].Fault, fault)
				assert.Empty(t, c.Packages["w"].Channels)
				delete(c.Packages, "w")
				assert.Equal(t, parseAll(t, files{"index": format(slices.Concat(newPackage("a"), newPackage("z")))}), c)
			}
		})
	}
}

func aliasBomb() string {
	bomb := "schema: olm.bundle\npackage: w\na0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 30; i++ {
		bomb += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	return bomb
}

func TestABrokenFileSpoilsOnlyItsPackage(t *testing.T) {
	a, w, z := newPackage("a"), newPackage("w"), newPackage("z")
	beside := func(name, content string) files {
		return files{"a/c.json": asJSON(a), "w/c.yaml": asYAML(w), "z/c.json": asJSON(z), name: content}
	}
	between := func(format func([]object) string, content string) files {
		return files{"index.json": format(a) + format(w) + content + format(z)}
	}
	var manyKeys strings.Builder
	for i := range maxKeys {
		fmt.Fprintf(&manyKeys, "k%d: 1\n", i)
	}
	for name, tc := range map[string]struct {
		files          files
		fault, warning string
	}{
		"a README with an example": {files: beside("w/README.md", "```\n"+asYAML(newPackage("w", withField(atHead, "image", "x")))+"```")},
		"a Dockerfile":             {files: beside("w/Dockerfile", "FROM scratch\nLABEL a: b: olm.c\n")},
		"a picture":                {files: beside("w/icon.png", "\x89PNG\x00")},
		"a manifest":               {files: beside("w/objects/crd.yaml", "kind: CustomResourceDefinition\nspec: {}")},
		"an empty file":            {files: beside("w/empty.json", "")},
		"a broken stray file":      {files: beside("w/values.yaml", "a: {{ b"), warning: "w/values.yaml: the document at line 1"},
		"a broken JSON document":   {files: between(asJSON, `{"schema": "olm.channel", "package": "w", "name": }`+"\n"), fault: "index.json: document 9: invalid"},
		"a missing brace":          {files: between(asJSON, `{"schema": "olm.package", "name": "w"`+"\n"), fault: "document 9: invalid"},
		"a broken YAML document":   {files: between(asYAML, "---\nschema: olm.deprecations\npackage: w\na: b: c\n"), fault: "line 68: mapping values"},
		"a repeated key":           {files: between(asYAML, "schema: olm.channel\n"), fault: `"schema" already defined`},
		"a document of no package": {files: between(asYAML, "---\nschema: olm.channel\n"), warning: "names no package"},
		"a lost document that names no package": {
			files: files{"index.yaml": asYAML(a) + "---\nschema:\u00a0olm.package\nname: w\n" + asYAML(w[1:]) + asYAML(z)},
			fault: "olm.package; see also index.yaml: the document at line 33", warning: "line 35",
		},
		"a cut file":            {files: beside("w/more.json", `{"schema": "olm.deprecations", "pack`), fault: "ends too early", warning: "w/more.json"},
		"UTF-16 without a mark": {files: beside("w/more.json", "{\x00\"\x00"), fault: "save the file with the encoding UTF-8", warning: "w/more.json"},
		"a list":                {files: beside("w/more.json", `[{"schema": "olm.deprecations", "package": "w"}]`), fault: "is no mapping"},
		"an alias bomb":         {files: beside("bomb.yaml", aliasBomb()), fault: "once its aliases are expanded"},
		"an alias to itself":    {files: beside("bomb.yaml", "package: w\na: &a {<<: *a}"), fault: "once its aliases are expanded"},
		"too many keys":         {files: beside("keys.yaml", "package: w\n"+manyKeys.String()), fault: "limit of 2000 keys"},
		"too many YAML values":  {files: between(asYAML, "---\npackage: w\na: ["+strings.Repeat("1,", 300_000)+"]\n"), fault: "250,000 values"},
		"too many JSON values":  {files: between(asJSON, `{"package": "w", "entries": [`+strings.Repeat("{},", 300_000)+"{}]}\n"), fault: "250,000 values"},
		"too large a document":  {files: between(asYAML, "---\npackage: w\na: "+strings.Repeat("x", maxDocumentBytes)+"\n"), fault: "limit of 48 MiB"},
		"too many broken documents": {
			files: beside("w/more.json", strings.Repeat("{\"a\"}\n", 10_000)), fault: "more than 100 broken documents", warning: "document 1",
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := parseAll(t, tc.files)
			require.Equal(t, []string{"a", "w", "z"}, namesIn(c))
			assert.Empty(t, c.Packages["a"].Fault+c.Packages["z"].Fault)
			assert.Contains(t, c.Packages["w"].Fault, tc.fault)
			assert.Equal(t, tc.fault == "", len(c.Packages["w"].Channels) == 1, c.Packages["w"].Fault)
			assert.Contains(t, strings.Join(c.Warnings, "\n"), tc.warning)
			assert.Equal(t, tc.warning == "", c.Warnings == nil, c.Warnings)
		})
	}
}

func TestACatalogPastTheLimitIsRefused(t *testing.T) {
	p := &parser{}
	p.kept.Store(maxKeptBytes - overhead)
	_, err := p.parse(t.Context(), "c", strings.NewReader(asJSON(newPackage("w"))))
	require.ErrorIs(t, err, image.ErrContent)
	require.ErrorContains(t, err, "limit of 256 MiB")
}

func TestTheOrderOfFilesAndDocumentsMeansNothing(t *testing.T) {
	options := []option{
		withDocument(deprecations), withDocument(strings.ReplaceAll(deprecations, "use", "take")), withField(atHead, "image", "other"), without(atOlder),
		withField(atChannel, "entries", []object{{"name": "w.v1.1.0", "skips": []string{"b", "a"}}, {"name": "w.v1.0.0"}}),
		withField(atPackage, "defaultChannel", "fast"), withDocument("{schema: olm.channel, package: w, name: fast, entries: [{name: w.v1.1.0}]}"),
	}
	fixture.Property(t, func(r *rapid.T) {
		documents := newPackage("a")
		for _, change := range rapid.SliceOfN(rapid.SampledFrom(options), 1, 3).Draw(r, "copies of w") {
			documents = append(documents, newPackage("w", change)...)
		}
		spread := files{}
		for _, d := range rapid.Permutation(documents).Draw(r, "order") {
			if name := rapid.StringMatching(`([a-c]/)?[a-c]`).Draw(r, "file"); rapid.Bool().Draw(r, "JSON") {
				spread[name+".json"] += asJSON([]object{d})
			} else {
				spread[name+".yaml"] += asYAML([]object{d})
			}
		}
		require.Equal(r, parseAll(t, files{"c": asJSON(documents)}), parseAll(t, spread))
	})
}

func TestBothJSONLibrariesAgreeWhereverAFileIsDamaged(t *testing.T) {
	whole := asJSON(newPackage("w", withDocument(deprecations), withProperty("olm.csv.metadata", `{a: [1.5, true, null, "\""], minKubeVersion: 1.30.0}`)))
	for at := range whole {
		for _, content := range []string{whole[:at], whole[:at] + whole[at+1:], whole[:at] + "}" + whole[at:], whole[:at] + "," + whole[at:]} {
			quick, plain := &fileParser{parser: &parser{}, part: &part{}}, &fileParser{parser: &parser{}, part: &part{}}
			require.Equal(t, plain.readJSONStream(strings.NewReader(content)), quick.readJSON(bufio.NewReader(strings.NewReader(content))))
			require.Equal(t, plain.part, quick.part, content)
		}
	}
}

// FuzzParse has mutated seeds, so that a plain test run tries broken files too.
func FuzzParse(f *testing.F) {
	documents := newPackage("w", withDocument(deprecations), withInlined("kind: Secret"), withProperty("olm.constraint", "{all: {constraints: [{cel: {}}]}}"))
	random := rand.New(rand.NewPCG(1, 1)) //nolint:gosec // the seeds must repeat
	f.Add([]byte(aliasBomb()))
	for _, seed := range []string{asJSON(documents), asYAML(documents)} {
		f.Add([]byte(seed))
		for range 200 {
			at, insertions := random.IntN(len(seed)), []string{"", "\n", "\n---\n", "\n{", "]", `"`, "*a", "&a ", ": ", "null", "\xef", "- "}
			f.Add([]byte(seed[:at] + insertions[random.IntN(len(insertions))] + seed[min(at+random.IntN(40), len(seed)):]))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		c := parseAll(t, files{"w/c.yaml": string(data), "0/c.json": asJSON(newPackage("bystander"))})
		if !bytes.Contains(data, []byte("bystander")) {
			require.Empty(t, c.Packages["bystander"].Fault)
		}
		for name, p := range c.Packages {
			require.Equal(t, p.Fault == "", len(p.Channels) > 0)
			for _, followed := range p.Channels {
				for _, e := range followed.Entries {
					require.Same(t, p.Releases[e.Name], e.Release)
					require.Equal(t, name, e.Package)
					steps, _ := followed.Walk(e.Release, channel.Range{})
					require.Less(t, len(steps), len(followed.Entries))
				}
			}
		}
	})
}
