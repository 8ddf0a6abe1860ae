package election_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/psm-project/psm/pkg/internal/election"
)

func TestExited(t *testing.T) {
	identity := func() *election.Identity {
		i, err := election.NewIdentity()
		require.NoError(t, err)
		t.Cleanup(i.Close)
		return i
	}
	self, running, closed := identity(), identity(), identity()
	closed.Close()
	withoutScope := closed.Name[:strings.LastIndex(closed.Name, "_")]
	for name, tc := range map[string]struct {
		holder string
		want   bool
	}{
		"an earlier process in this pod":       {closed.Name, true},
		"a running process on this host":       {running.Name, false},
		"this process":                         {self.Name, false},
		"this host name in another pod":        {withoutScope + "_0123456789abcdef01234567", false},
		"an earlier release on this host name": {withoutScope, false},
		"no holder":                            {"", false},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, tc.want, self.Exited(tc.holder)) })
	}
}
