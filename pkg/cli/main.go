package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"
)

const (
	// gracefulShutdown marks the commands that must release a Lease and store their status after a signal.
	gracefulShutdown = "graceful-shutdown"
	// signalGrace is how long other commands get to exit. Some work, such as a credential plugin, cannot be cancelled.
	signalGrace = time.Second
)

// Main runs Execute with the process's arguments, cancels it on SIGINT or SIGTERM, and returns the exit code.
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
	if cmd.Annotations[gracefulShutdown] != "" {
		return <-code
	}
	select {
	case c := <-code:
		return c
	case <-time.After(signalGrace):
		return exitCodeOfError(cmd)
	}
}
