// Command psm keeps ClusterServiceVersions equal to their manifests.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/psm-project/psm/pkg/cli"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(cli.Execute(ctx, os.Args, os.Stdin, os.Stdout, os.Stderr))
}
