// Command psm keeps operators equal to their manifests.
package main

import (
	"os"

	"github.com/psm-project/psm/pkg/cli"
)

func main() { os.Exit(cli.Main()) }
