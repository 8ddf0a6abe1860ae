package test

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	api "github.com/psm-project/psm/pkg/api/v1alpha1"
)

// prose returns a page without its code blocks.
func prose(t *testing.T, path string) string {
	page, err := os.ReadFile(path)
	require.NoError(t, err)
	return regexp.MustCompile("(?s)```.*?```").ReplaceAllString(string(page), "")
}

// anchors returns those that GitHub gives to a page's headings.
func anchors(page string) (all []string) {
	punctuation := regexp.MustCompile(`[^\w -]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(page, -1) {
		all = append(all, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return all
}

func TestEveryLinkInTheDocsLeadsSomewhere(t *testing.T) {
	pages, err := filepath.Glob("../docs/*.md")
	require.NoError(t, err)
	require.NotEmpty(t, pages)
	links := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	for _, page := range append(pages, "../README.md", "../CHANGELOG.md", "../CONTRIBUTING.md") {
		for _, link := range links.FindAllStringSubmatch(prose(t, page), -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			if _, err := os.Stat(target); assert.NoError(t, err, page) && link[2] != "" {
				assert.Contains(t, anchors(prose(t, target)), link[2], "%s links to %s", page, target)
			}
		}
	}
}

// fieldsOf returns the JSON names in a type of psm's API, at any depth.
func fieldsOf(t reflect.Type) (names []string) {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || t.PkgPath() != reflect.TypeFor[api.ManagedOperator]().PkgPath() {
		return nil
	}
	for field := range t.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			names = append(names, name)
		}
		names = append(names, fieldsOf(field.Type)...)
	}
	return names
}

func TestTheSpecPageHasEveryField(t *testing.T) {
	fields := append(fieldsOf(reflect.TypeFor[api.ManagedOperatorSpec]()), fieldsOf(reflect.TypeFor[api.ManagedOperatorStatus]())...)
	require.Contains(t, fields, "timeZone")
	page := prose(t, "../docs/spec.md")
	for _, field := range fields {
		assert.Contains(t, page, "`"+field+"`", "docs/spec.md lacks the field %s", field)
	}
}
