package catalog

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/psm-project/psm/pkg/internal/channel"
)

// object is one of a catalog's documents, and files has a catalog's files by path.
type (
	object = map[string]any
	files  = map[string]string
)

// option changes a package's documents: its olm.package, its channel, and its bundles 1.0.0 and 1.1.0.
type option func(documents []object) []object

func newPackage(name string, options ...option) []object {
	documents := []object{
		{"schema": "olm.package", "name": name, "defaultChannel": "stable"},
		{"schema": "olm.channel", "package": name, "name": "stable", "entries": []object{
			{"name": name + ".v1.0.0"}, {"name": name + ".v1.1.0", "replaces": name + ".v1.0.0"},
		}},
	}
	for _, version := range []string{"1.0.0", "1.1.0"} {
		documents = append(documents, object{
			"schema": "olm.bundle", "package": name, "name": name + ".v" + version, "image": "registry.example/" + name + ":" + version,
			"properties": []object{{"type": "olm.package", "value": object{"packageName": name, "version": version}}},
		})
	}
	for _, change := range options {
		documents = change(documents)
	}
	return documents
}

const atPackage, atChannel, atOlder, atHead = 0, 1, 2, 3

func withField(at int, key string, value any) option {
	return func(documents []object) []object {
		documents[at][key] = value
		return documents
	}
}

// withProperty adds a property to the bundle 1.1.0. Its value is written as YAML.
func withProperty(kind, written string) option {
	return func(documents []object) []object {
		data, _ := yaml.YAMLToJSON([]byte(written))
		properties, _ := documents[atHead]["properties"].([]object)
		documents[atHead]["properties"] = append(properties, object{"type": kind, "value": json.RawMessage(data)})
		return documents
	}
}

func withInlined(manifest string) option {
	return withProperty("olm.bundle.object", fmt.Sprintf("{data: %q}", base64.StdEncoding.EncodeToString([]byte(manifest))))
}

func withDocument(written string) option {
	return func(documents []object) []object {
		var added object
		_ = yaml.Unmarshal([]byte(written), &added)
		return append(documents, added)
	}
}

func without(at int) option {
	return func(documents []object) []object { return slices.Delete(documents, at, at+1) }
}

func encode(documents []object, marshal func(any) ([]byte, error), before, after string) string {
	var out strings.Builder
	for _, d := range documents {
		data, _ := marshal(d)
		out.WriteString(before + string(data) + after)
	}
	return out.String()
}

func asJSON(documents []object) string { return encode(documents, json.Marshal, "", "\n") }
func asYAML(documents []object) string { return encode(documents, yaml.Marshal, "---\n", "") }

func writeFolder(t testing.TB, content files) string {
	folder := t.TempDir()
	for name, data := range content {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(folder, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(folder, name), []byte(data), 0o600))
	}
	return folder
}

// parseAll reads a catalog from memory.
func parseAll(t testing.TB, content files) *channel.Catalog {
	p, parts := &parser{}, map[string]*part{}
	for name, data := range content {
		var err error
		parts[name], err = p.parse(t.Context(), name, strings.NewReader(data))
		require.NoError(t, err)
	}
	return assemble(parts)
}

func namesIn(c *channel.Catalog) []string { return slices.Sorted(maps.Keys(c.Packages)) }
