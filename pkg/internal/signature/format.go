package signature

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
)

const (
	// PayloadMediaType marks a layer that ParsePayload reads. The layer's annotation ValueAnnotation signs the layer.
	PayloadMediaType = "application/vnd.dev.cosign.simplesigning.v1+json"
	// ValueAnnotation holds a signature in base64.
	ValueAnnotation = "dev.cosignproject.cosign/signature"
	// BundleMediaType begins the media type of a layer that ParseBundle reads. A version follows.
	BundleMediaType = "application/vnd.dev.sigstore.bundle"
	// Predicate tells a signature from an attestation, which is stored alike.
	Predicate = "https://sigstore.dev/cosign/sign/v1"

	payloadType   = "cosign container image signature"
	statementType = "application/vnd.in-toto+json"
	// maxValues bounds the work for one envelope. cosign writes one value.
	maxValues = 8
)

// Signature is a claim about an image. Nothing in it is trusted until Verify has found its key.
type Signature struct {
	// Each of the values claims to sign the message, from which the other fields were read.
	message []byte
	values  [][]byte
	digests []string
	// name is the image's name as it was signed. A bundle has no name.
	name          string
	isAttestation bool
}

// Attestation stands for an attestation that was not read. It satisfies no Requirement.
func Attestation() Signature { return Signature{isAttestation: true} }

// ParsePayload reads the format of cosign 2: a layer of the tag sha256-HEX.sig, and the layer's ValueAnnotation.
func ParsePayload(payload []byte, annotation string) (Signature, error) {
	value, err := base64.StdEncoding.Strict().DecodeString(annotation)
	if err != nil || len(value) == 0 {
		return Signature{}, errors.New("the annotation " + ValueAnnotation + " is missing or is not base64")
	}
	var claim struct {
		Critical struct {
			Type     string `json:"type"`
			Identity struct {
				Name string `json:"docker-reference"`
			} `json:"identity"`
			Image struct {
				Digest string `json:"docker-manifest-digest"`
			} `json:"image"`
		} `json:"critical"`
	}
	if err := json.Unmarshal(payload, &claim); err != nil {
		return Signature{}, fmt.Errorf("the payload is damaged: %w", err)
	}
	if claim.Critical.Type != payloadType {
		return Signature{}, fmt.Errorf("the payload has the unknown type %.60q", claim.Critical.Type)
	}
	return Signature{message: payload, values: [][]byte{value}, digests: []string{claim.Critical.Image.Digest}, name: claim.Critical.Identity.Name}, nil
}

// ParseBundle reads the format of cosign 3: a Sigstore bundle, whose DSSE envelope holds an in-toto statement.
func ParseBundle(data []byte) (Signature, error) {
	var bundle struct {
		Envelope struct {
			Payload    []byte `json:"payload"`
			Type       string `json:"payloadType"`
			Signatures []struct {
				Value []byte `json:"sig"`
			} `json:"signatures"`
		} `json:"dsseEnvelope"`
	}
	if err := json.Unmarshal(data, &bundle); err != nil {
		return Signature{}, fmt.Errorf("the Sigstore bundle is damaged: %w", err)
	}
	envelope := bundle.Envelope
	if envelope.Type != statementType {
		return Signature{}, errors.New("the Sigstore bundle holds no in-toto statement")
	}
	if count := len(envelope.Signatures); count == 0 || count > maxValues {
		return Signature{}, fmt.Errorf("the Sigstore bundle holds %d signatures, and psm reads 1 to %d", count, maxValues)
	}
	var statement struct {
		Predicate string `json:"predicateType"`
		Subjects  []struct {
			Digests map[string]string `json:"digest"`
		} `json:"subject"`
	}
	if err := json.Unmarshal(envelope.Payload, &statement); err != nil {
		return Signature{}, fmt.Errorf("the in-toto statement is damaged: %w", err)
	}
	if statement.Predicate != Predicate {
		return Attestation(), nil
	}
	s := Signature{message: fmt.Appendf(nil, "DSSEv1 %d %s %d %s", len(envelope.Type), envelope.Type, len(envelope.Payload), envelope.Payload)}
	for _, signature := range envelope.Signatures {
		s.values = append(s.values, signature.Value)
	}
	for _, subject := range statement.Subjects {
		for _, algorithm := range []string{"sha256", "sha512"} {
			if digest := subject.Digests[algorithm]; digest != "" {
				s.digests = append(s.digests, algorithm+":"+digest)
			}
		}
	}
	return s, nil
}
