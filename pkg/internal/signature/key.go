// Package signature decides whether a public key has signed an image's digest, in either of cosign's formats.
// It contacts no service. Package image fetches the signatures.
package signature

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
)

const (
	leastRSABits = 2048
	keyAdvice    = "give the content of cosign.pub, from -----BEGIN PUBLIC KEY----- to -----END PUBLIC KEY-----"
)

// Key is an ECDSA, RSA or Ed25519 public key.
type Key struct {
	public crypto.PublicKey
	der    []byte
}

// ParseKeys reads one or more PEM public keys. Its error is a predicate, such as "holds a private key", and never quotes a key.
func ParseKeys(text []byte) ([]Key, error) {
	var keys []Key
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		key, err := parseKey(block)
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	// pem.Decode skips a damaged block in silence.
	switch begun := bytes.Count(text, []byte("-----BEGIN")); {
	case begun == 0:
		return nil, errors.New("holds no PEM public key; " + keyAdvice)
	case begun != len(keys):
		return nil, errors.New("holds a damaged PEM block; " + keyAdvice + ", with its line breaks")
	}
	return keys, nil
}

func parseKey(block *pem.Block) (Key, error) {
	parse := x509.ParsePKIXPublicKey
	switch {
	case strings.Contains(block.Type, "PRIVATE"):
		return Key{}, errors.New("holds a private key, which psm must never get; " + keyAdvice)
	case block.Type == "RSA PUBLIC KEY":
		parse = func(der []byte) (any, error) { return x509.ParsePKCS1PublicKey(der) }
	case block.Type != "PUBLIC KEY":
		return Key{}, fmt.Errorf("holds a %.40q instead of a public key; %s", block.Type, keyAdvice)
	}
	public, err := parse(block.Bytes)
	if err != nil {
		return Key{}, errors.New("holds a damaged public key; " + keyAdvice)
	}
	switch public := public.(type) {
	case *ecdsa.PublicKey, ed25519.PublicKey:
	case *rsa.PublicKey:
		if bits := public.N.BitLen(); bits < leastRSABits {
			return Key{}, fmt.Errorf("holds an RSA key of %d bits; sign with a key of at least %d bits", bits, leastRSABits)
		}
	default:
		return Key{}, errors.New("holds a kind of key that cosign does not sign with; give an ECDSA, RSA or Ed25519 key")
	}
	der, err := x509.MarshalPKIXPublicKey(public)
	if err != nil {
		return Key{}, fmt.Errorf("holds a key that psm cannot use: %w", err)
	}
	return Key{public, der}, nil
}

// String names the key by the start of the SHA-256 of its DER form.
func (k Key) String() string {
	sum := sha256.Sum256(k.der)
	return "key:" + hex.EncodeToString(sum[:8])
}

// PEM is the key as ParseKeys reads it.
func (k Key) PEM() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: k.der}))
}

// hasSigned allows each hash that cosign uses with the key. The hash depends on cosign's version and on the format.
func (k Key) hasSigned(message, value []byte) bool {
	sum256 := sha256.Sum256(message)
	switch public := k.public.(type) {
	case *ecdsa.PublicKey:
		if ecdsa.VerifyASN1(public, sum256[:], value) {
			return true
		}
		switch public.Params().BitSize {
		case 384:
			sum := sha512.Sum384(message)
			return ecdsa.VerifyASN1(public, sum[:], value)
		case 521:
			sum := sha512.Sum512(message)
			return ecdsa.VerifyASN1(public, sum[:], value)
		}
	case *rsa.PublicKey:
		return rsa.VerifyPKCS1v15(public, crypto.SHA256, sum256[:], value) == nil
	case ed25519.PublicKey:
		sum := sha512.Sum512(message)
		return ed25519.Verify(public, message, value) || ed25519.VerifyWithOptions(public, sum[:], value, &ed25519.Options{Hash: crypto.SHA512}) == nil
	}
	return false
}
