package platform

import (
	"crypto/tls"
	"strings"
	"testing"

	configv1 "github.com/openshift/api/config/v1"
	"github.com/stretchr/testify/assert"

	"github.com/psm-project/psm/pkg/component"
)

func custom(version configv1.TLSProtocolVersion, ciphers ...string) *configv1.TLSSecurityProfile {
	spec := configv1.TLSProfileSpec{MinTLSVersion: version, Ciphers: ciphers}
	return &configv1.TLSSecurityProfile{Type: "Custom", Custom: &configv1.CustomTLSProfile{TLSProfileSpec: spec}}
}

func TestTLSOf(t *testing.T) {
	const tls13 = "TLS_AES_128_GCM_SHA256"
	tests := map[string]struct {
		profile        *configv1.TLSSecurityProfile
		version, first string
		ciphers        int
	}{
		"none":                   {nil, "VersionTLS12", tls13, 9},
		"unknown type":           {&configv1.TLSSecurityProfile{Type: "Future"}, "VersionTLS12", tls13, 9},
		"custom without a block": {&configv1.TLSSecurityProfile{Type: "Custom"}, "VersionTLS12", tls13, 9},
		"modern":                 {&configv1.TLSSecurityProfile{Type: "Modern"}, "VersionTLS13", tls13, 3},
		"old":                    {&configv1.TLSSecurityProfile{Type: "Old"}, "VersionTLS10", tls13, 21},
		"custom keeps repeats":   {custom("VersionTLS11", "DHE-RSA-AES128-SHA", "AES128-SHA", "AES128-SHA"), "VersionTLS11", "TLS_RSA_WITH_AES_128_CBC_SHA", 2},
		"nothing usable":         {custom("", "AES256-SHA256"), "VersionTLS12", "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256", 9},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			got := TLSOf(tc.profile)
			ciphers := strings.Split(got.CipherSuites, ",")
			assert.Equal(t, tc.version, got.MinVersion)
			assert.Len(t, ciphers, tc.ciphers)
			assert.Equal(t, tc.first, ciphers[0])
		})
	}
}

func TestApply(t *testing.T) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	TLS{}.Apply(config)
	assert.EqualValues(t, tls.VersionTLS12, config.MinVersion)
	TLSOf(custom("VersionTLS11", "AES256-SHA")).Apply(config)
	assert.EqualValues(t, tls.VersionTLS11, config.MinVersion)
	assert.Equal(t, []uint16{tls.TLS_RSA_WITH_AES_256_CBC_SHA}, config.CipherSuites)
}

func TestTopologyOf(t *testing.T) {
	for mode, want := range map[configv1.TopologyMode]component.Topology{
		"SingleReplica": component.SingleReplica, "External": component.HighlyAvailable, "DualReplica": component.HighlyAvailable, "": component.HighlyAvailable,
	} {
		assert.Equal(t, want, TopologyOf(&configv1.Infrastructure{Status: configv1.InfrastructureStatus{ControlPlaneTopology: mode}}), mode)
	}
}
