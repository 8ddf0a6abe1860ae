package cli

import (
	"context"
	"errors"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/engine"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/prune"
	"github.com/psm-project/psm/pkg/internal/source"
)

type startOptions struct {
	shape
	serving  servingOptions
	logging  loggingOptions
	catalogs catalogOptions

	policy                    prune.Policy
	pruneGrace, degradedAfter time.Duration
	withoutElection           bool
	installDependencies       bool
	approval                  string
	clusterOperator           string
}

func newStart(g *globals) *cobra.Command {
	o := &startOptions{}
	cmd := &cobra.Command{
		Use:   "start",
		Short: "Run the controller",
		Long:  "Run the controller, until SIGTERM or SIGINT. Manifest files are reloaded when they change.",
		Example: "  PACKAGESERVER_IMAGE=registry.example/olm:v1 psm start\n" +
			"  psm start --namespace operators --manifests ./csvs",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	o.bind(cmd, g)
	return cmd
}

func (o *startOptions) bind(cmd *cobra.Command, g *globals) {
	o.shape.bind(cmd, g)
	o.serving.bind(cmd)
	o.logging.bind(cmd)
	o.catalogs.bind(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&o.withoutElection, "disable-leader-election", false, "run without a Lease")
	flags.BoolVar(&o.policy.Observe, "observe", false, "report drift, and write or delete nothing but psm's own status and Events")
	flags.BoolVar(&o.policy.Prune, "prune", false, "delete CSVs whose manifest is gone, and the cluster-scoped objects that CSVs leave behind")
	graceFlag(cmd, &o.pruneGrace)
	periodFlag(cmd, &o.degradedAfter, "degraded-after", health.DefaultGrace, "how long a fault lasts before a component is Degraded")
	flags.BoolVar(&o.installDependencies, "install-dependencies", false, "subscribe to the packages that provide missing APIs")
	choiceFlag(cmd, &o.approval, "install-approval", "", "approval of those Subscriptions", "automatic", "manual")
	flags.StringVar(&o.clusterOperator, "cluster-operator", "", "keep a ClusterOperator of this name; needs $"+releaseVariable)
}

const releaseVariable = "RELEASE_VERSION"

func (o *startOptions) run(cmd *cobra.Command) error {
	ctx, cancel := context.WithCancel(o.logging.into(cmd.Context(), cmd.ErrOrStderr()))
	defer cancel()
	loader, err := o.loader(nil)
	if err != nil {
		return err
	}
	loaded := loader.Load()
	if err := requireUsable(loaded.Set); err != nil {
		return err
	}
	config, err := o.config(loaded.Set)
	if err != nil {
		return err
	}
	c, err := o.connect()
	if err != nil {
		return err
	}
	registry := prometheus.NewRegistry()
	config.Metrics, config.Resolver.Cluster = registry, c
	if err := o.serving.start(ctx, c, registry); err != nil {
		return err
	}

	logr.FromContextOrDiscard(ctx).Info("Starting psm", "version", currentVersion(), "instance", config.Owner.String(), "manifests", len(loaded.Set.All()))
	warnOfTightMemoryLimit(ctx)
	feed := followManifests(ctx, loader, loaded, config.Ignore)
	enforce := func(ctx context.Context) error { return engine.Run(ctx, c, config, feed) }
	if o.withoutElection {
		return enforce(ctx)
	}
	return whileLeading(ctx, c, config, registry, enforce)
}

func (o *startOptions) config(set *desired.Set) (engine.Config, error) {
	config := engine.Config{
		Owner: o.owner(), Elected: !o.withoutElection, Settings: o.settings(), Topology: o.fixedTopology(),
		Policy: o.policy, PruneGrace: o.pruneGrace, DegradedAfter: o.degradedAfter,
		ClusterOperator: o.clusterOperator, ReleaseVersion: os.Getenv(releaseVariable),
	}
	if o.installDependencies {
		config.Approval = v1alpha1.ApprovalAutomatic
		if o.approval == "manual" {
			config.Approval = v1alpha1.ApprovalManual
		}
	}
	var ignoreErr, catalogErr, operatorErr error
	config.Ignore, ignoreErr = o.ignoreRules()
	config.Resolver, catalogErr = o.catalogs.resolver(o.globalNamespace)
	if o.clusterOperator != "" {
		if operatorErr = engine.CheckClusterOperator(o.clusterOperator, set); operatorErr == nil && config.ReleaseVersion == "" {
			operatorErr = errors.New("--cluster-operator reports the release's version; set " + releaseVariable)
		}
	}
	return config, errors.Join(ignoreErr, catalogErr, operatorErr)
}

// warnOfTightMemoryLimit is for the stock Deployment, whose 5MiB keeps the garbage collector running all the time.
func warnOfTightMemoryLimit(ctx context.Context) {
	const leastHarmless = 16 << 20
	if limit := debug.SetMemoryLimit(-1); limit < leastHarmless {
		logr.FromContextOrDiscard(ctx).Info("GOMEMLIMIT is so low that it costs CPU and slows repairs; raise it to 32MiB", "bytes", limit)
	}
}

// followManifests reloads in the background, on a standby too, which then has the last good version of a broken file.
func followManifests(ctx context.Context, loader *source.Loader, first source.Result, rules desired.IgnoreRules) *desired.Feed {
	log := logr.FromContextOrDiscard(ctx)
	var known []string
	report := func(result source.Result) {
		for _, warning := range result.Warnings {
			log.Info("Corrected a manifest", "warning", warning)
		}
		problems := result.Set.Problems()
		for _, problem := range problems {
			if !slices.Contains(known, problem) {
				log.Error(errors.New(problem), "Cannot use a manifest; any earlier version of it stays in force")
			}
		}
		known = problems
	}
	report(first)
	for _, rule := range rules {
		if !slices.ContainsFunc(first.Set.All(), func(c *desired.Revision) bool { return desired.Named(c.Key(), rule.Name) }) {
			log.Info("An --ignore rule names no manifest; check its spelling", "name", rule.Name)
		}
	}
	feed := desired.NewFeed(first.Set)
	go loader.Watch(ctx, func(result source.Result) {
		report(result)
		feed.Publish(result.Set)
	})
	return feed
}
