package e2e

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/psm-project/psm/test/harness"
)

func TestARestartedProcessTakesItsLeaseBackAtOnce(t *testing.T) {
	w := newWorld(t)
	enforceBoth(w).Kill()
	w.Enforce().AwaitLog("holder has exited")
	w.Probe(widget)
}

func TestAFrozenLeaderOnTheSameHostKeepsItsLease(t *testing.T) {
	w := newWorld(t)
	leader := enforceBoth(w)
	leader.Signal(syscall.SIGSTOP)
	defer leader.Signal(syscall.SIGCONT)
	second := harness.NewWorldIn(t, shared, w.Namespace)
	second.Start("--manifests", w.Folder).AwaitLog("Standing by")
	read := func(r harness.Request) bool { return r.Of("psm-default-lock") && r.Status != 0 }
	harness.Until(t, func() bool { return len(second.Proxy.Requests(read)) > 0 }, "the standby does not try for the Lease")
	assert.Empty(t, second.Proxy.Requests(harness.Request.Writes))
}
