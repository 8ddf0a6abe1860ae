package bundle

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/signature"
)

func (d Document) validateVerify() *optionError {
	switch {
	case d.Verify == nil:
		return nil
	case d.Source != "" && !strings.HasPrefix(d.Source, desired.ImageScheme):
		return &optionError{"spec.verify", "is for images, and a folder has no signature; remove it, or start the source with oci://"}
	case len(d.Verify.PublicKeys) == 0 && d.Verify.Secret == "":
		return &optionError{"spec.verify", "names no key to check a signature with; set publicKeys or secret"}
	}
	for at, key := range d.Verify.PublicKeys {
		if _, err := signature.ParseKeys([]byte(key)); err != nil {
			return &optionError{fmt.Sprintf("spec.verify.publicKeys[%d]", at), err.Error()}
		}
	}
	if reasons := validation.IsDNS1123Subdomain(d.Verify.Secret); d.Verify.Secret != "" && len(reasons) > 0 {
		return &optionError{"spec.verify.secret", reasons[0]}
	}
	return nil
}
