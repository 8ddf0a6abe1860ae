package cli

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/psm-project/psm/pkg/internal/kube"
)

// globals are the flags of every command.
type globals struct {
	namespace           string
	kubeconfig, context string
}

func (g *globals) bind(flags *pflag.FlagSet) {
	flags.StringVarP(&g.namespace, "namespace", "n", "openshift-operator-lifecycle-manager",
		"the controller's namespace, which is also that of manifests without one")
	flags.StringVar(&g.kubeconfig, "kubeconfig", "", "kubeconfig file (default $KUBECONFIG, then the pod's account, then ~/.kube/config)")
	flags.StringVar(&g.context, "context", "", "kubeconfig context to use")
}

func (g *globals) connect() (*kube.Client, error) {
	config, err := g.restConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is configured; set KUBECONFIG or pass --kubeconfig")
	}
	if err != nil {
		return nil, fmt.Errorf("load the kubeconfig: %w", err)
	}
	config.UserAgent = "psm/" + currentVersion()
	return kube.New(config)
}

func (g *globals) restConfig() (*rest.Config, error) {
	if g.kubeconfig == "" && g.context == "" && os.Getenv(clientcmd.RecommendedConfigPathEnvVar) == "" {
		if config, err := rest.InClusterConfig(); err == nil {
			return config, nil
		}
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = g.kubeconfig
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: g.context}).ClientConfig()
}
