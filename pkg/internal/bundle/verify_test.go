package bundle

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestVerifyIsValidated(t *testing.T) {
	public, err := os.ReadFile("../signature/testdata/p256.pub")
	require.NoError(t, err)
	key, ofImage := strconv.Quote(string(public)), strings.Replace(header, "source: w", "source: oci://registry.example/w", 1)
	document, err := parse(ofImage + "verify: {secret: keys, publicKeys: [" + key + "]}")
	require.NoError(t, err)
	assert.Equal(t, []string{string(public)}, document.Verify.PublicKeys)

	for text, want := range map[string]string{
		header + "verify: {secret: keys}":                           "spec.verify: is for images",
		ofImage + "verify: {}":                                      "spec.verify: names no key",
		ofImage + "verify: {secret: Keys}":                          "spec.verify.secret: a lowercase",
		ofImage + "verify: {publicKeys: [" + key + ", cosign.pub]}": "spec.verify.publicKeys[1]: holds no PEM public key",
	} {
		_, err := parse(text)
		assert.ErrorContains(t, err, want)
	}
}
