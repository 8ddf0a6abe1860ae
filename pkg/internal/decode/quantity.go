package decode

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
)

// resource.ParseQuantity computes every digit of a value, so that "1e-1000000000" takes it hours.
const maxQuantityLength = 1000

var hugeExponent = regexp.MustCompile(`^[+-]?[0-9.]*[eE][+-]?0*[1-9][0-9]{3,}$`)

var errHugeQuantity = errors.New("a quantity has an exponent or a length of 1000 or more; write one such as 500m or 64Mi")

func isHugeQuantity(value []byte) bool {
	return len(value) >= maxQuantityLength || hugeExponent.Match(value)
}

// Spec decodes the spec of a live CSV.
func Spec(raw json.RawMessage) (v1alpha1.ClusterServiceVersionSpec, error) {
	return Live[v1alpha1.ClusterServiceVersionSpec](raw)
}

// Live decodes part of a live custom resource. It refuses quantities that a CRD accepts but that would take hours to parse.
func Live[T any](raw json.RawMessage) (T, error) {
	var value, zero T
	// Only the Go type knows which values are quantities. Make each huge number invalid, and decoding fails at once if it is a quantity.
	if spoiled := spoilHugeNumbers(raw); spoiled != nil {
		if err := json.Unmarshal(spoiled, new(T)); err != nil {
			return zero, fmt.Errorf("%w (%w)", errHugeQuantity, err)
		}
	}
	if err := json.Unmarshal(raw, &value); err != nil {
		return zero, err
	}
	return value, nil
}

// spoilHugeNumbers returns a copy of raw in which each huge number starts with a letter, or nil if raw has no such number.
func spoilHugeNumbers(raw []byte) (spoiled []byte) {
	// A huge number has four digits in a row, so checking every fourth byte finds it.
	const stride = len("1000")
	for at := 0; at < len(raw); at += stride {
		if raw[at]-'0' > 9 {
			continue
		}
		start, end := at, at
		for start > 0 && inNumber[raw[start-1]] {
			start--
		}
		for end < len(raw) && inNumber[raw[end]] {
			end++
		}
		// Digits next to a letter are part of a word, such as an image digest. Only a very long number can be huge and have a unit.
		suspect := end-start > stride && !isLetterAt(raw, start-1) && (end-start >= maxQuantityLength || !isLetterAt(raw, end))
		if suspect && isHugeQuantity(raw[start:end]) {
			if spoiled == nil {
				spoiled = bytes.Clone(raw)
			}
			spoiled[start] = 'x'
		}
		at = end
	}
	return spoiled
}

var inNumber = func() (table [256]bool) {
	for _, c := range []byte("0123456789.+-eE") {
		table[c] = true
	}
	return table
}()

func isLetterAt(data []byte, i int) bool {
	return i >= 0 && i < len(data) && (data[i] >= 'a' && data[i] <= 'z' || data[i] >= 'A' && data[i] <= 'Z')
}
