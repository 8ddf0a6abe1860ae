// Command demo shows psm at work on a throwaway control plane. With -playground it leaves the cluster of
// docs/tutorial.md running until it is interrupted, and with -publish it plays the tutorial's publisher.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
	"testing"

	"github.com/psm-project/psm/test/harness"
)

func main() {
	playground := flag.Bool("playground", false, "keep a cluster running for the tutorial")
	version := flag.String("publish", "", "add the releases up to this version to the playground's catalog, which $CATALOG names")
	flag.Parse()
	if *version != "" {
		if err := publish(os.Getenv("CATALOG"), *version); err != nil {
			fmt.Fprintln(os.Stderr, "error:", err)
			os.Exit(1)
		}
		fmt.Printf("The catalog now has widget %s.\n", *version)
		return
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	s := &stage{ctx: ctx}
	s.Cleanup(harness.RemoveBinary)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		if *playground {
			play(s)
		} else {
			tell(s)
		}
	}()
	<-ended
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
	stop()
	fmt.Println("\nCleaned up.")
	if s.failed {
		os.Exit(1)
	}
}

// stage is to the demo what testing.T is to a test.
type stage struct {
	// TB is nil. Embedding it lets the fixtures take a stage, and they call only the methods below.
	testing.TB
	ctx      context.Context
	cleanups []func()
	failed   bool
}

func (s *stage) Context() context.Context      { return s.ctx }
func (s *stage) Cleanup(f func())              { s.cleanups = append(s.cleanups, f) }
func (s *stage) Failed() bool                  { return s.failed }
func (*stage) Name() string                    { return "demo" }
func (*stage) Helper()                         {}
func (*stage) FailNow()                        { runtime.Goexit() }
func (*stage) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

// Errorf keeps quiet about the errors that an interrupt causes.
func (s *stage) Errorf(format string, args ...any) {
	if s.ctx.Err() == nil {
		s.failed = true
		s.Logf(format, args...)
	}
}

func (s *stage) TempDir() string {
	dir, err := os.MkdirTemp("", "psm-demo-")
	if err != nil {
		s.Errorf("%v", err)
		s.FailNow()
	}
	s.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}
