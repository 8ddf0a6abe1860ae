package election

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"

	"k8s.io/apimachinery/pkg/util/uuid"
)

// Identity names a process in a Lease, in a way that lets a later process in the same pod prove that this process has exited.
//
// The process binds an abstract Unix socket, which needs no file system, and which the kernel closes only when the process
// exits. Such a socket is visible in one network namespace only, so the name says which namespace that is.
type Identity struct {
	// Name is HOST_UUID_SCOPE, or HOST_UUID on a system without abstract sockets.
	Name string

	scope  string
	socket net.PacketConn
}

// NewIdentity returns an Identity that counts as running until Close.
func NewIdentity() (*Identity, error) {
	host, err := os.Hostname()
	if err != nil {
		return nil, fmt.Errorf("name this replica: %w", err)
	}
	id := string(uuid.NewUUID())
	i := &Identity{Name: host + "_" + id}
	if scope := socketScope(host); scope != "" {
		// Without the socket, the name must have no scope, or a peer would take this process for dead.
		if socket, err := net.ListenUnixgram(socketNetwork, socketAddress(id)); err == nil {
			i.Name, i.scope, i.socket = i.Name+"_"+scope, scope, socket
		}
	}
	return i, nil
}

// socketNetwork needs no accept, so a process that is frozen or busy still counts as running.
const socketNetwork = "unixgram"

func socketAddress(id string) *net.UnixAddr {
	return &net.UnixAddr{Net: socketNetwork, Name: "@psm-replica-" + id}
}

// socketScope identifies the network namespace among all hosts, or is empty.
// The kernel reuses a namespace's number only after every process in the namespace has exited.
func socketScope(host string) string {
	boot, bootErr := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, namespaceErr := os.Readlink("/proc/self/ns/net")
	if bootErr != nil || namespaceErr != nil || len(boot) == 0 {
		return ""
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %s %s", host, boot, namespace))
	return fmt.Sprintf("%x", sum[:12])
}

// Exited reports whether the process with another Identity's name has certainly exited. In any doubt it returns false.
func (i *Identity) Exited(name string) bool {
	rest, sameScope := strings.CutSuffix(name, "_"+i.scope)
	if i.scope == "" || !sameScope {
		return false
	}
	peer, err := net.DialUnix(socketNetwork, nil, socketAddress(rest[strings.LastIndex(rest, "_")+1:]))
	if err == nil {
		_ = peer.Close() // nothing was sent
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

// Close makes the process count as exited. The process must have stopped writing.
func (i *Identity) Close() {
	if i.socket != nil {
		_ = i.socket.Close() // nothing was sent
	}
}
