package openshift

import (
	"fmt"

	configv1 "github.com/openshift/api/config/v1"

	"github.com/psm-project/psm/pkg/internal/image"
	"github.com/psm-project/psm/pkg/internal/signature"
)

// policyOf marks a policy as unsupported unless psm can check all of it.
func policyOf(name string, spec configv1.ImageSigstoreVerificationPolicy) image.Policy {
	root := spec.RootOfTrust
	unsupported := func(format string, args ...any) image.Policy {
		return image.Policy{Name: name, Unsupported: fmt.Sprintf(format, args...)}
	}
	if root.PolicyType != configv1.PublicKeyRootOfTrust || root.PublicKey == nil {
		return unsupported("its policyType is %s, and psm verifies only public keys", root.PolicyType)
	}
	if len(root.PublicKey.RekorKeyData) > 0 {
		return unsupported("it has rekorKeyData, and psm checks no transparency log")
	}
	keys, err := signature.ParseKeys(root.PublicKey.KeyData)
	if err != nil {
		return unsupported("its keyData %s", err)
	}
	policy := image.Policy{Name: name, Keys: keys}
	switch identity := spec.SignedIdentity; {
	case identity == nil, identity.MatchPolicy == configv1.IdentityMatchPolicyMatchRepoDigestOrExact:
	case identity.MatchPolicy == configv1.IdentityMatchPolicyMatchRepository:
		policy.Identity.AnyTag = true
	case identity.MatchPolicy == configv1.IdentityMatchPolicyExactRepository && identity.PolicyMatchExactRepository != nil:
		policy.Identity.Repository = string(identity.PolicyMatchExactRepository.Repository)
	case identity.MatchPolicy == configv1.IdentityMatchPolicyRemapIdentity && identity.PolicyMatchRemapIdentity != nil:
		remap := identity.PolicyMatchRemapIdentity
		policy.Identity.Prefix, policy.Identity.SignedPrefix = string(remap.Prefix), string(remap.SignedPrefix)
	default:
		return unsupported("psm does not know its matchPolicy %s", identity.MatchPolicy)
	}
	return policy
}
