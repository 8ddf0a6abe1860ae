package harness

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/operator-framework/api/crds"
	"github.com/stretchr/testify/require"
)

const olmVariable = "PSM_OLM"

// olmProcess is a real olm-operator. A cluster has one at most, since it serves every namespace.
type olmProcess struct {
	once      sync.Once
	cmd       *exec.Cmd
	path, log string
	err       error
}

func (w *World) runRealOLM(path string) {
	w.Helper()
	process := &w.Cluster.olm
	process.once.Do(func() { process.err = process.start(w.Cluster, path) })
	require.NoError(w, process.err)
	w.Cleanup(func() {
		if w.Failed() {
			w.Logf("olm-operator\n%s", process.lastLines(w.Namespace))
		}
	})
}

func (p *olmProcess) start(c *Cluster, path string) error {
	interfaces, err := net.Interfaces()
	if err != nil {
		return err
	}
	if slices.ContainsFunc(interfaces, func(i net.Interface) bool { return i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0 }) {
		return fmt.Errorf("olm-operator listens on every address, so %s needs a network namespace with only loopback: use `make test-olm`", olmVariable)
	}
	if err := c.InstallCRDs(crds.InstallPlan(), crds.Operator(), crds.OLMConfig()); err != nil {
		return err
	}
	p.path, p.log = path, filepath.Join(c.dir, "olm.log")
	return p.spawn(c)
}

// spawn does nothing unless start has been called.
func (p *olmProcess) spawn(c *Cluster) error {
	if p.path == "" {
		return nil
	}
	log, err := os.OpenFile(p.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	cmd := exec.Command(p.path, "--namespace", "default", "--writeStatusName", "", "--writePackageServerStatusName", "")
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "KUBECONFIG="+c.Kubeconfig), log, log
	if err = cmd.Start(); err == nil {
		p.cmd = cmd
	}
	return errors.Join(err, log.Close())
}

func (p *olmProcess) stop() {
	if p.cmd != nil {
		_ = p.cmd.Process.Kill() // it may have exited
		_ = p.cmd.Wait()         // which reports the signal
		p.cmd = nil
	}
}

// lastLines returns the end of what olm-operator has logged about a namespace, or about why it exited.
func (p *olmProcess) lastLines(namespace string) string {
	log, err := os.ReadFile(p.log)
	if err != nil {
		return err.Error()
	}
	lines := slices.DeleteFunc(strings.Split(string(log), "\n"), func(line string) bool {
		return !strings.Contains(line, namespace) && !strings.Contains(line, "level=fatal") && !strings.HasPrefix(line, "panic: ")
	})
	return strings.Join(lines[max(len(lines)-20, 0):], "\n")
}
