package decode

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWhichWarningsAreCosmetic(t *testing.T) {
	withOwned := func(fields string) edit {
		return withSpec("customresourcedefinitions: {owned: [{name: a.b, " + fields + "}]}")
	}
	for name, tc := range map[string]struct {
		edit     edit
		cosmetic bool
	}{
		"an unquoted date":              {withAnnotation("createdAt: 2024-01-02"), true},
		"another apiVersion":            {with("/v1alpha1", "/v1"), true},
		"a field in another case":       {withSpec("minKubeversion: 1.21.0"), true},
		"a status":                      {after("status: {}\n"), true},
		"OLM's annotation":              {withAnnotation("olm.targetNamespaces: a"), true},
		"an unknown field of a link":    {withSpec("links: [{name: a, title: b}]"), true},
		"a CRD's group":                 {withOwned("kind: A, version: v1, group: b"), true},
		"a listed resource's name":      {withOwned("kind: A, version: v1, resources: [{kind: Pod, version: v1}]"), true},
		"a CRD's version":               {withOwned("kind: A"), false},
		"an unknown field of the spec":  {withSpec("miniKubeVersion: 1.21.0"), false},
		"an unknown field of a pod":     {after("                    readynessProbe: {}\n"), false},
		"a repeated image":              {after("                    image: other\n"), false},
		"a namespace that is not valid": {withMetadata("namespace: A_b"), false},
		"a dropped limit on OpenShift":  {withAnnotation("operatorframework.io/properties: olm.maxOpenShiftVersion"), false},
	} {
		t.Run(name, func(t *testing.T) {
			warnings := only(t, decodeWith(tc.edit)).Warnings
			require.Len(t, warnings, 1)
			assert.Equal(t, tc.cosmetic, warnings[0].Cosmetic, warnings[0].Text)
		})
	}
}

func TestFirstWarningsLeaveOutCosmeticOnesFirst(t *testing.T) {
	cosmetic, serious := Warning{"a", true}, Warning{"b", false}
	const rest = "f: 1 more warnings are not listed"
	for name, tc := range map[string]struct{ all, want []Warning }{
		"few enough":   {[]Warning{cosmetic, serious}, []Warning{cosmetic, serious}},
		"one too many": {[]Warning{cosmetic, cosmetic, serious}, []Warning{serious, cosmetic, {rest, true}}},
		"all serious":  {slices.Repeat([]Warning{serious}, 3), []Warning{serious, serious, {rest, false}}},
	} {
		assert.Equal(t, tc.want, FirstWarnings("f", tc.all, 2), name)
	}
}

func TestHasLogin(t *testing.T) {
	for reference, want := range map[string]bool{
		"oci://me:secret@registry.example/w:1":          true,
		"oci://me:se/cr@et@registry.example/w@sha256:0": true,
		"oci://token@registry.example/w":                true,
		"oci://me:secret@localhost:5000":                true,
		"https://me:secret@registry.example/w":          true,
		"me:secret@registry.example/w":                  true,
		"oci://registry.example:5000/w:1@sha256:0a":     false,
		"oci://w@sha256:0a":                             false,
		"registry.example:5000/w@sha256:0a":             false,
		"registry.example:5000/w@${DIGEST}":             false,
		"/home/me@example.com/bundle":                   false,
		"widget@1.0/bundle":                             false,
	} {
		assert.Equal(t, want, HasLogin(reference), reference)
	}
}
