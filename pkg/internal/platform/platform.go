// Package platform turns OpenShift's cluster configuration into the few facts that change a CSV.
package platform

import (
	"crypto/tls"
	"strings"

	configv1 "github.com/openshift/api/config/v1"

	"github.com/psm-project/psm/pkg/component"
)

// Platform is what psm knows of a cluster. A nil or empty field is unknown, and psm never guesses it.
type Platform struct {
	Topology component.Topology
	TLS      *TLS
}

// TopologyOf reads an Infrastructure. Every value except SingleReplica, even an unknown value, allows two replicas.
func TopologyOf(infrastructure *configv1.Infrastructure) component.Topology {
	if infrastructure.Status.ControlPlaneTopology == configv1.SingleReplicaTopologyMode {
		return component.SingleReplica
	}
	return component.HighlyAvailable
}

// TLS is a cluster's TLS profile as the package server's flags take it. The zero value means that there is no APIServer object.
type TLS struct {
	MinVersion string
	// CipherSuites has IANA names joined by commas.
	CipherSuites string
}

var versions = map[configv1.TLSProtocolVersion]uint16{
	configv1.VersionTLS10: tls.VersionTLS10,
	configv1.VersionTLS11: tls.VersionTLS11,
	configv1.VersionTLS12: tls.VersionTLS12,
	configv1.VersionTLS13: tls.VersionTLS13,
}

// suites has the OpenSSL names that Go implements. A profile's other names are dropped.
var suites = map[string]uint16{
	"TLS_AES_128_GCM_SHA256":        tls.TLS_AES_128_GCM_SHA256,
	"TLS_AES_256_GCM_SHA384":        tls.TLS_AES_256_GCM_SHA384,
	"TLS_CHACHA20_POLY1305_SHA256":  tls.TLS_CHACHA20_POLY1305_SHA256,
	"ECDHE-ECDSA-AES128-GCM-SHA256": tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
	"ECDHE-RSA-AES128-GCM-SHA256":   tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
	"ECDHE-ECDSA-AES256-GCM-SHA384": tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,
	"ECDHE-RSA-AES256-GCM-SHA384":   tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
	"ECDHE-ECDSA-CHACHA20-POLY1305": tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
	"ECDHE-RSA-CHACHA20-POLY1305":   tls.TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
	"ECDHE-ECDSA-AES128-SHA256":     tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256,
	"ECDHE-RSA-AES128-SHA256":       tls.TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256,
	"ECDHE-ECDSA-AES128-SHA":        tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA,
	"ECDHE-RSA-AES128-SHA":          tls.TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA,
	"ECDHE-ECDSA-AES256-SHA":        tls.TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA,
	"ECDHE-RSA-AES256-SHA":          tls.TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA,
	"AES128-GCM-SHA256":             tls.TLS_RSA_WITH_AES_128_GCM_SHA256,
	"AES256-GCM-SHA384":             tls.TLS_RSA_WITH_AES_256_GCM_SHA384,
	"AES128-SHA256":                 tls.TLS_RSA_WITH_AES_128_CBC_SHA256,
	"AES128-SHA":                    tls.TLS_RSA_WITH_AES_128_CBC_SHA,
	"AES256-SHA":                    tls.TLS_RSA_WITH_AES_256_CBC_SHA,
	"DES-CBC3-SHA":                  tls.TLS_RSA_WITH_3DES_EDE_CBC_SHA,
	"ECDHE-RSA-DES-CBC3-SHA":        tls.TLS_ECDHE_RSA_WITH_3DES_EDE_CBC_SHA,
}

// fallbackCiphers are for a custom profile with no usable cipher. Keep the stock manager's order, or the pods roll.
var fallbackCiphers = []string{
	"ECDHE-ECDSA-CHACHA20-POLY1305", "ECDHE-RSA-CHACHA20-POLY1305",
	"ECDHE-ECDSA-AES128-GCM-SHA256", "ECDHE-RSA-AES128-GCM-SHA256",
	"ECDHE-ECDSA-AES256-GCM-SHA384", "ECDHE-RSA-AES256-GCM-SHA384",
	"TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256",
}

// TLSOf reads an APIServer's profile. A missing or unknown one means Intermediate.
func TLSOf(profile *configv1.TLSSecurityProfile) TLS {
	spec := configv1.TLSProfiles[configv1.TLSProfileIntermediateType]
	switch {
	case profile == nil:
	case profile.Type == configv1.TLSProfileCustomType && profile.Custom != nil:
		spec = &profile.Custom.TLSProfileSpec
	case configv1.TLSProfiles[profile.Type] != nil:
		spec = configv1.TLSProfiles[profile.Type]
	}
	result := TLS{MinVersion: string(spec.MinTLSVersion), CipherSuites: ianaNames(spec.Ciphers)}
	if versions[spec.MinTLSVersion] == 0 {
		result.MinVersion = string(configv1.VersionTLS12)
	}
	if result.CipherSuites == "" {
		result.CipherSuites = ianaNames(fallbackCiphers)
	}
	return result
}

func ianaNames(ciphers []string) string {
	var names []string
	for _, cipher := range ciphers {
		if id, known := suites[cipher]; known {
			names = append(names, tls.CipherSuiteName(id))
		}
	}
	return strings.Join(names, ",")
}

// Apply restricts a server's configuration to the profile. The zero TLS changes nothing.
func (t TLS) Apply(config *tls.Config) {
	if t == (TLS{}) {
		return
	}
	config.MinVersion, config.CipherSuites = versions[configv1.TLSProtocolVersion(t.MinVersion)], nil
	for name := range strings.SplitSeq(t.CipherSuites, ",") {
		for _, id := range suites {
			if tls.CipherSuiteName(id) == name {
				config.CipherSuites = append(config.CipherSuites, id)
			}
		}
	}
}
