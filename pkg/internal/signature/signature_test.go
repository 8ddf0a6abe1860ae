package signature

import (
	"bytes"
	"crypto/ecdh"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	mathrand "math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const signedDigest = "sha256:ec82b1bab1152023bd106d447013ed517746bbc36432ec2b5f89da3e475b6beb"

var keyNames = []string{"p256", "p384", "p521", "rsa2048", "rsa4096", "ed25519"}

func file(t testing.TB, name string) []byte {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	return data
}

func anyOf(t testing.TB, names ...string) Requirement {
	t.Helper()
	var text []byte
	for _, name := range names {
		text = append(text, file(t, name+".pub")...)
	}
	keys, err := ParseKeys(text)
	require.NoError(t, err)
	require.Len(t, keys, len(names))
	return Requirement{Of: "the test", Keys: keys}
}

func payloadBy(t testing.TB, name string) Signature {
	t.Helper()
	s, err := ParsePayload(file(t, name+".payload"), string(file(t, name+".sig")))
	require.NoError(t, err)
	return s
}

func bundleIn(t testing.TB, name string) Signature {
	t.Helper()
	s, err := ParseBundle(file(t, name))
	require.NoError(t, err)
	return s
}

func (r Requirement) takes(s Signature, err error) bool {
	if err == nil {
		_, err = r.Verify(signedDigest, []Signature{s})
	}
	return err == nil
}

func TestWhatCosignSigned(t *testing.T) {
	for at, name := range keyNames {
		for format, s := range map[string]Signature{"payload": payloadBy(t, name), "bundle": bundleIn(t, name+".bundle")} {
			t.Run(name+" "+format, func(t *testing.T) {
				key, err := anyOf(t, keyNames...).Verify(signedDigest, []Signature{s})
				require.NoError(t, err)
				assert.Equal(t, string(file(t, name+".pub")), key.PEM())
				_, err = anyOf(t, slices.Delete(slices.Clone(keyNames), at, at+1)...).Verify(signedDigest, []Signature{s})
				require.ErrorIs(t, err, ErrForeignKey)
				_, err = anyOf(t, name).Verify("sha256:"+strings.Repeat("0", 64), []Signature{s})
				require.ErrorIs(t, err, ErrOtherImage)
			})
		}
	}
}

func TestVerify(t *testing.T) {
	const repository = "127.0.0.1:5000/team/p256-tag"
	ours, theirs, attestation := payloadBy(t, "p256"), payloadBy(t, "p384"), bundleIn(t, "p256.attestation")
	for name, tc := range map[string]struct {
		found []Signature
		name  string
		want  error
	}{
		"nothing":                      {want: ErrMissing},
		"an attestation by our key":    {found: []Signature{attestation}, want: ErrAttestation},
		"an attestation and their key": {found: []Signature{attestation, theirs}, want: ErrForeignKey},
		"ours after others":            {found: []Signature{attestation, theirs, ours}},
		"the repository":               {found: []Signature{ours}, name: repository},
		"a tag that is not signed":     {found: []Signature{ours}, name: repository + ":1", want: ErrOtherImage},
		"the start of the repository":  {found: []Signature{ours}, name: "127.0.0.1", want: ErrOtherImage},
		"a name, and a bundle":         {found: []Signature{bundleIn(t, "p256.bundle")}, name: repository, want: ErrOtherImage},
	} {
		t.Run(name, func(t *testing.T) {
			requirement := anyOf(t, "p256")
			requirement.Name = tc.name
			_, err := requirement.Verify(signedDigest, tc.found)
			require.ErrorIs(t, err, tc.want)
			if err != nil {
				assert.ErrorContains(t, err, "signature")
			}
		})
	}
	assert.False(t, Requirement{}.takes(ours, nil), "no key allows nothing")
}

func eachByteChanged(data []byte, try func(at int, changed []byte)) {
	for at := range data {
		changed := bytes.Clone(data)
		changed[at] ^= 1 << (at % 8)
		try(at, changed)
	}
}

func TestOneChangedByteIsRefused(t *testing.T) {
	encode := base64.StdEncoding.EncodeToString
	for _, name := range keyNames {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, payload, bundle := anyOf(t, name), payloadBy(t, name), bundleIn(t, name+".bundle")
			eachByteChanged(payload.message, func(at int, changed []byte) {
				assert.False(t, r.takes(ParsePayload(changed, encode(payload.values[0]))), "byte %d of the payload", at)
			})
			eachByteChanged(payload.values[0], func(at int, changed []byte) {
				assert.False(t, r.takes(ParsePayload(payload.message, encode(changed))), "byte %d of the signature", at)
			})
			// A bundle has parts that nothing signs, such as the key's hint. A change there must leave the signed parts as they were.
			eachByteChanged(file(t, name+".bundle"), func(at int, changed []byte) {
				if s, err := ParseBundle(changed); r.takes(s, err) {
					assert.Equal(t, bundle, s, "byte %d of the bundle", at)
				}
			})
			eachByteChanged(r.Keys[0].der, func(at int, changed []byte) {
				keys, _ := ParseKeys([]byte(Key{der: changed}.PEM()))
				assert.False(t, Requirement{Keys: keys}.takes(bundle, nil), "byte %d of the key", at)
			})
		})
	}
}

func TestParseKeys(t *testing.T) {
	block := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	short, err := rsa.GenerateKey(rand.Reader, 1024) //nolint:gosec // psm must refuse it
	require.NoError(t, err)
	exchange, err := ecdh.X25519().GenerateKey(rand.Reader)
	require.NoError(t, err)
	forExchange, err := x509.MarshalPKIXPublicKey(exchange.PublicKey())
	require.NoError(t, err)
	good := string(file(t, "p256.pub"))
	for text, want := range map[string]string{
		"":                                  "holds no PEM public key",
		"cosign.pub":                        "holds no PEM public key",
		strings.ReplaceAll(good, "\n", " "): "with its line breaks",
		good + good[:80]:                    "holds a damaged PEM block",
		block("PUBLIC KEY", []byte("x")):    "holds a damaged public key",
		block("CERTIFICATE", nil):           `holds a "CERTIFICATE"`,
		block("PUBLIC KEY", forExchange):    "give an ECDSA, RSA or Ed25519 key",

		good + block("ENCRYPTED SIGSTORE PRIVATE KEY", nil):                   "holds a private key",
		block("RSA PUBLIC KEY", x509.MarshalPKCS1PublicKey(&short.PublicKey)): "of 1024 bits",
	} {
		_, err := ParseKeys([]byte(text))
		require.ErrorContains(t, err, want)
	}
	// openssl pkey -pubin -in p256.pub -outform DER | sha256sum
	assert.Equal(t, "key:b9161a8ada22acdd", anyOf(t, "p256").Keys[0].String())
}

// addMutants gives go test a short, repeatable run without -fuzz.
func addMutants(f *testing.F, names ...string) {
	random := mathrand.New(mathrand.NewPCG(1, 2)) //nolint:gosec // the run must be repeatable
	for _, name := range names {
		seed := file(f, name)
		f.Add(seed)
		for range 100 {
			from, piece := random.IntN(len(seed)), random.IntN(len(seed))
			to := min(from+random.IntN(12), len(seed))
			f.Add(slices.Concat(seed[:from], seed[piece:min(piece+random.IntN(12), len(seed))], seed[to:]))
		}
	}
}

func FuzzParseBundle(f *testing.F) {
	addMutants(f, "p256.bundle", "p256.attestation", "ed25519.bundle")
	r, genuine := anyOf(f, "p256"), bundleIn(f, "p256.bundle")
	f.Fuzz(func(t *testing.T, data []byte) {
		if s, err := ParseBundle(data); r.takes(s, err) {
			require.Equal(t, genuine.message, s.message)
		}
	})
}

func FuzzParsePayload(f *testing.F) {
	addMutants(f, "p256.payload", "p256.sig")
	r, payload, annotation := anyOf(f, "p256"), file(f, "p256.payload"), string(file(f, "p256.sig"))
	f.Fuzz(func(t *testing.T, data []byte) {
		require.Equal(t, bytes.Equal(data, payload), r.takes(ParsePayload(data, annotation)))
		require.False(t, r.takes(ParsePayload(append(bytes.Clone(payload), ' '), string(data))))
	})
}

func FuzzParseKeys(f *testing.F) {
	addMutants(f, "p256.pub", "rsa2048.pub", "ed25519.pub")
	f.Fuzz(func(t *testing.T, data []byte) {
		keys, err := ParseKeys(data)
		require.Equal(t, err == nil, len(keys) > 0)
		for _, key := range keys {
			again, err := ParseKeys([]byte(key.PEM()))
			require.NoError(t, err)
			require.Equal(t, key.String(), again[0].String())
			require.False(t, key.hasSigned(data, data))
		}
	})
}
