// Command demo shows psm at work on a throwaway control plane. With
// -playground it leaves both running until it is interrupted.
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
)

func main() {
	playground := flag.Bool("playground", false, "keep the cluster running, and print its kubeconfig")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	s := &stage{ctx: ctx}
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
	ctx      context.Context
	cleanups []func()
	failed   bool
}

func (s *stage) Context() context.Context      { return s.ctx }
func (s *stage) Cleanup(f func())              { s.cleanups = append(s.cleanups, f) }
func (s *stage) Failed() bool                  { return s.failed }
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
