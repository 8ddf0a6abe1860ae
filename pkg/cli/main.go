package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"
)

const (
	// windsDown marks the commands that have a Lease to release, and status to store, after a signal.
	windsDown = "winds-down"
	// signalGrace is what the others get to end by themselves. Some work cannot be cancelled, such as a credential plugin's.
	signalGrace = time.Second
)

// Main is Execute for a whole process, which the first SIGINT or SIGTERM ends. It returns the exit code.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	code := make(chan int, 1)
	go func() { code <- Execute(ctx, os.Args, os.Stdin, os.Stdout, os.Stderr) }()
	select {
	case c := <-code:
		return c
	case <-ctx.Done():
		stop() // a second signal ends the process at once
	}
	cmd, _, _ := newRoot(false).Find(os.Args[1:])
	if cmd.Annotations[windsDown] != "" {
		return <-code
	}
	select {
	case c := <-code:
		return c
	case <-time.After(signalGrace):
		return exitCodeOfError(cmd)
	}
}
