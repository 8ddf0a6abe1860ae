// Package cli is psm's command line.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"github.com/psm-project/psm/pkg/internal/text"
)

const (
	exitOK = 0
	// exitNo is the exit code for an error, and for "no" from a yes-or-no command such as diff.
	exitNo = 1
	// exitTrouble is the exit code for an error in a yes-or-no command.
	exitTrouble = 2

	// asksQuestion marks the commands that use exitTrouble.
	asksQuestion = "asks-question"
)

// errAnswerIsNo makes a command exit with exitNo, without an error message.
var errAnswerIsNo = errors.New("the answer is no")

// Execute runs the command that args name, as in os.Args, and returns its exit code.
func Execute(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRoot(len(args) > 0 && strings.HasPrefix(filepath.Base(args[0]), "kubectl-"))
	root.SetArgs(append([]string{}, args[min(1, len(args)):]...))
	root.SetIn(stdin)
	out := &checkedWriter{Writer: stdout}
	root.SetOut(out)
	root.SetErr(stderr)
	// client-go takes its logger from the context. Discard its log, unless start installs a logger.
	cmd, err := root.ExecuteContextC(klog.NewContext(ctx, logr.Discard()))
	if out.err != nil && (err == nil || errors.Is(err, errAnswerIsNo)) {
		err = out.err
	}
	switch {
	case err == nil:
		return exitOK
	case errors.Is(err, errAnswerIsNo):
		return exitNo
	}
	fmt.Fprintln(stderr, "error:", text.Printable(err.Error()))
	return exitCodeOfError(cmd)
}

func exitCodeOfError(cmd *cobra.Command) int {
	if cmd.Annotations[asksQuestion] != "" {
		return exitTrouble
	}
	return exitNo
}

func newRoot(isPlugin bool) *cobra.Command {
	g := &globals{}
	root := &cobra.Command{
		Use:   "psm",
		Short: "Keep operators equal to their manifests",
		Long: `psm installs operators from their bundles or ClusterServiceVersions (CSVs), keeps
them equal to those, shows what drifted and who did it, and says why one does not work.

Without --manifests or --bundle it enforces OLM's packageserver, in place of
OpenShift's package-server-manager. Every command takes kubectl's connection flags.`,
		Example:      "  psm apply -n operators --bundle ./bundle\n  psm status -A\n  psm describe -n operators widget",
		SilenceUsage: true, SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	})
	g.bind(root)
	addGroup(root, "Install and remove:", newStart(g), newApply(g), newImport(g), newDelete(g), newGC(g))
	addGroup(root, "Inspect:", newStatus(g), newDescribe(g), newHistory(g), newCatalog(g))
	addGroup(root, "Check a change:", newRender(g), newDiff(g), newResolve(g))
	addGroup(root, "Intervene:", newPause(g), newResume(g), newRollback(g), newRetry(g), newApprove(g))
	root.AddCommand(newVersion())
	if isPlugin {
		for _, cmd := range append(root.Commands(), root) {
			cmd.Example = strings.ReplaceAll(cmd.Example, " psm ", " kubectl psm ")
		}
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl psm"}
	} else {
		impliesStart(root, g)
	}
	return root
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
	}
	root.AddCommand(commands...)
}

// oneName is cobra.ExactArgs(1) with an error that says what is missing.
func oneName(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("give one name, of a component or its CSV, as 'psm status' lists them; see '%s --help'", cmd.CommandPath())
	}
	return nil
}

// impliesStart makes `psm FLAGS` mean `psm start FLAGS`, because the stock manager is run without a command.
func impliesStart(root *cobra.Command, g *globals) {
	root.Annotations = map[string]string{gracefulShutdown: "true"}
	options := &startOptions{}
	options.bind(root, g)
	root.Flags().VisitAll(func(f *pflag.Flag) { f.Hidden = true })
	root.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) > 0:
			return fmt.Errorf("unknown command %q; see 'psm --help'", args[0])
		case cmd.Flags().NFlag() == 0:
			return cmd.Help()
		}
		return options.run(cmd, args)
	}
}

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

// version is set by the linker in a release build.
var version string

func currentVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}

// versionInfo is the JSON output.
type versionInfo struct {
	Version   string `json:"version"`
	GoVersion string `json:"goVersion"`
	Platform  string `json:"platform"`
}

func newVersion() *cobra.Command {
	var format string
	cmd := &cobra.Command{
		Use: "version", Short: "Print psm's version", Example: "  psm version -o json", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			info := versionInfo{Version: currentVersion(), GoVersion: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
			if format != formatText {
				return printData(cmd.OutOrStdout(), format, info)
			}
			say(cmd.OutOrStdout(), "psm %s (%s, %s)", info.Version, info.GoVersion, info.Platform)
			return nil
		},
	}
	outputFlag(cmd, &format, formatText, formatJSON, formatYAML)
	return cmd
}
