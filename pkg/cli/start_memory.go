package cli

import (
	"context"
	"os"
	"runtime/debug"

	"github.com/go-logr/logr"
)

const (
	// gcPercent is below Go's 100, since half of a small psm's heap is tables that the libraries set up once.
	gcPercent = 80
	// leastMemoryLimit is above the stock Deployment's 5MiB, which keeps the garbage collector running all the time.
	leastMemoryLimit = 16 << 20
)

func tuneGarbageCollector(ctx context.Context) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	if limit := debug.SetMemoryLimit(-1); limit < leastMemoryLimit {
		logr.FromContextOrDiscard(ctx).Info("GOMEMLIMIT is so low that it costs CPU and slows repairs; raise it to 32MiB", "bytes", limit)
	}
}
