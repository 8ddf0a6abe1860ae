package rights_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/psm-project/psm/pkg/internal/bundle"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/rights"
	"github.com/psm-project/psm/test/fixture"
)

// release starts as the fixture's bundle "app" in the namespace "home". Its account may list nodes, and pods in its one target, "home".
type release struct {
	bundle  []fixture.BundleOption
	targets []string
	csvOnly bool
	err     error
}

type (
	option  func(*release)
	options = []option
)

func operator(t *testing.T, version string, options ...option) rights.Operator {
	r := &release{bundle: []fixture.BundleOption{fixture.WithVersion(version)}, targets: []string{"home"}}
	for _, option := range options {
		option(r)
	}
	revision, _, err := bundle.Read("app", fixture.NewBundle("app", r.bundle...).FS(), bundle.Options{Namespace: "home"})
	require.NoError(t, err)
	if r.csvOnly {
		revision.Bundle = nil
	}
	return rights.Operator{Revision: revision, Targets: r.targets, CSVOnly: r.csvOnly, Err: r.err}
}

func parse[T any](text string) (value T) {
	if err := yaml.Unmarshal([]byte(text), &value); err != nil {
		panic(err)
	}
	return value
}

// rule takes lists with commas, and "-" for the core group.
func rule(verbs, groups, resources string, names ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{
		Verbs: strings.Split(verbs, ","), APIGroups: strings.Split(strings.TrimPrefix(groups, "-"), ","),
		Resources: strings.Split(resources, ","), ResourceNames: names,
	}
}

func withCSV(change fixture.Option) option {
	return func(r *release) { r.bundle = append(r.bundle, fixture.WithCSV(change)) }
}

func everywhere(rules ...rbacv1.PolicyRule) option {
	return withCSV(func(csv *fixture.CSV) {
		p := &csv.Spec.InstallStrategy.StrategySpec.ClusterPermissions[0]
		p.Rules = append(p.Rules, rules...)
	})
}

func inTargets(rules ...rbacv1.PolicyRule) option {
	return withCSV(func(csv *fixture.CSV) {
		p := &csv.Spec.InstallStrategy.StrategySpec.Permissions[0]
		p.Rules = append(p.Rules, rules...)
	})
}

func targets(namespaces ...string) option { return func(r *release) { r.targets = namespaces } }

func csvOnly(r *release) { r.csvOnly = true }

func runsAs(account string) option {
	return withCSV(func(csv *fixture.CSV) { fixture.Deployment(csv).Template.Spec.ServiceAccountName = account })
}

func renamed(account string) option {
	return withCSV(func(csv *fixture.CSV) {
		strategy := &csv.Spec.InstallStrategy.StrategySpec
		strategy.Permissions[0].ServiceAccountName, strategy.ClusterPermissions[0].ServiceAccountName = account, account
		fixture.Deployment(csv).Template.Spec.ServiceAccountName = account
	})
}

func webhook(kind, resources, more string) option {
	return withCSV(func(csv *fixture.CSV) {
		csv.Spec.WebhookDefinitions = append(csv.Spec.WebhookDefinitions, parse[v1alpha1.WebhookDescription](fmt.Sprintf(
			`{generateName: w.example.com, type: %sAdmissionWebhook, deploymentName: app, sideEffects: None, admissionReviewVersions: [v1], containerPort: 443,
			rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [%s]}], %s}`, kind, resources, more)))
	})
}

func ships(manifests ...string) option {
	return func(r *release) {
		for _, manifest := range manifests {
			r.bundle = append(r.bundle, fixture.WithManifest(fmt.Sprint("m", len(r.bundle)), manifest))
		}
	}
}

const (
	header     = "{apiVersion: rbac.authorization.k8s.io/v1, "
	ownAccount = "{kind: ServiceAccount, namespace: home, name: app}"
	everyone   = `{kind: Group, name: "system:authenticated"}`
)

func clusterRole(name, labels, resource string) string {
	return fmt.Sprintf(header+`kind: ClusterRole, metadata: {name: %s, labels: {%s}}, rules: [{verbs: [get], apiGroups: [""], resources: [%s]}]}`,
		name, labels, resource)
}

func aggregator(name, labels, selected string) string {
	return fmt.Sprintf(header+"kind: ClusterRole, metadata: {name: %s, labels: {%s}}, aggregationRule: {clusterRoleSelectors: [{matchLabels: {%s}}]}}",
		name, labels, selected)
}

func binding(kind, role, subject string) string {
	return fmt.Sprintf(header+"kind: %s, metadata: {name: %s, namespace: home}, roleRef: {kind: ClusterRole, name: %[2]s}, subjects: [%s]}", kind, role, subject)
}

func bound(role, subject string) string { return binding("ClusterRoleBinding", role, subject) }

// cluster has manifests, or else refuses every request.
type cluster struct {
	manifests []string
	err       error
	requests  int
}

func (c *cluster) List(kind string) (objects []*rights.Object, _ error) {
	if c.requests++; c.err != nil {
		return nil, c.err
	}
	for _, manifest := range append([]string{
		header + `kind: ClusterRole, metadata: {name: cluster-admin}, rules: [{verbs: ["*"], apiGroups: ["*"], resources: ["*"]}]}`,
		aggregator("view", "to: edit", "to: view"), aggregator("edit", "", "to: edit"),
	}, c.manifests...) {
		if parse[struct{ Kind string }](manifest).Kind == kind {
			objects = append(objects, parse[rights.Manifest](manifest).Object(kind))
		}
	}
	return objects, nil
}

func (c *cluster) Get(ref desired.Ref) (*rights.Object, error) {
	objects, err := c.List(ref.Kind)
	if at := slices.IndexFunc(objects, func(o *rights.Object) bool { return o.Ref == ref }); at >= 0 {
		return objects[at], nil
	}
	return nil, err
}

type comparison struct {
	before, after options
	cluster       cluster
	want          []string
}

func compare(t *testing.T, comparisons map[string]comparison) {
	for name, c := range comparisons {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, c.want, rights.Gained(operator(t, "1.0.0", c.before...), operator(t, "2.0.0", c.after...), &c.cluster))
		})
	}
}

func lines(all ...string) []string { return all }

func having(manifests ...string) cluster { return cluster{manifests: manifests} }

var (
	secrets = rule("get", "-", "secrets")
	admin   = "do anything with every resource in all namespaces, through ClusterRole cluster-admin"
)

func TestPermissions(t *testing.T) {
	compare(t, map[string]comparison{
		"a new version":       {},
		"a renamed account":   {after: options{renamed("other")}},
		"fewer rights":        {before: options{everywhere(secrets)}},
		"under a wildcard":    {before: options{everywhere(rule("*", "-", "*"))}, after: options{everywhere(secrets)}},
		"in fewer namespaces": {before: options{everywhere(secrets)}, after: options{inTargets(secrets)}},
		"for one name only":   {before: options{everywhere(secrets)}, after: options{everywhere(rule("get", "-", "secrets", "a"))}},
		"narrower targets":    {before: options{targets("")}, after: options{targets("a")}},
		"rules split and reordered": {
			before: options{everywhere(rule("get,list", "-", "pods,secrets"))}, after: options{everywhere(rule("list", "-", "secrets,pods"), secrets)},
		},
		"a cluster permission": {after: options{everywhere(secrets)}, want: lines("get secrets in all namespaces")},
		"a permission":         {after: options{inTargets(secrets)}, want: lines("get secrets in namespace home")},
		"in more namespaces":   {before: options{inTargets(secrets)}, after: options{everywhere(secrets)}, want: lines("get secrets in all namespaces")},
		"for every name": {
			before: options{everywhere(rule("get", "-", "secrets", "a"))}, after: options{everywhere(secrets)}, want: lines("get secrets in all namespaces"),
		},
		"of an operator for all namespaces": {
			before: options{targets("")}, after: options{targets(""), inTargets(secrets)}, want: lines("get secrets in all namespaces"),
		},
		"with unknown targets": {
			before: options{targets()}, after: options{targets(), inTargets(secrets)}, want: lines("get secrets in home and the target namespaces"),
		},
		"another target": {
			before: options{targets("a")}, after: options{targets("a", "b")},
			want: lines("target namespaces a and b, and so far only namespace a", "list pods in namespace b"),
		},
		"all targets": {after: options{targets("")}, want: lines(
			"target all namespaces, and so far only namespace home", "get, list and watch namespaces in all namespaces", "list pods in all namespaces")},
		"everything hides the rest": {
			after: options{inTargets(secrets), everywhere(secrets, rule("*", "*", "*"))}, want: lines("do anything with every resource in all namespaces"),
		},
		"the most dangerous first": {
			after: options{everywhere(
				rule("watch,get", "-", "services,configmaps"), rule("patch", "apps", "deployments/scale", "a"), rule("list", "-", "secrets"),
				rule("create", "batch", "*"), rbacv1.PolicyRule{Verbs: []string{"get"}, NonResourceURLs: []string{"/logs"}},
			)},
			want: lines("list secrets in all namespaces", "create every resource of batch in all namespaces",
				"patch deployments.apps/scale named a in all namespaces", "get and watch configmaps and services in all namespaces", "get the path /logs"),
		},
		"the account of all pods": {after: options{renamed("default")}, want: lines(
			"let ServiceAccount home/default list nodes in all namespaces", "let ServiceAccount home/default list pods in namespace home")},
		"away from the account of all pods": {before: options{renamed("default")}},
		"a terminal control":                {after: options{everywhere(rule("get", "-", "a\x1b[2Jb"))}, want: lines("get a [2Jb in all namespaces")},
	})
}

func TestRolesAndBindings(t *testing.T) {
	const robot = "{kind: ServiceAccount, namespace: home, name: robot}"
	reader := func(name, subject string) option {
		return ships(clusterRole(name, "", "secrets"), bound(name, subject))
	}
	isAdmin, robotIsAdmin := ships(bound("cluster-admin", ownAccount)), having(bound("cluster-admin", robot))
	compare(t, map[string]comparison{
		"a role without a binding":     {after: options{ships(clusterRole("a", "", "secrets"))}},
		"a renamed role":               {before: options{reader("a", ownAccount)}, after: options{reader("b", ownAccount)}},
		"a permission that is shipped": {before: options{everywhere(secrets)}, after: options{reader("a", ownAccount)}},
		"a shipped role":               {after: options{reader("a", ownAccount)}, want: lines("get secrets in all namespaces")},
		"the operator's right for others": {
			before: options{everywhere(secrets)}, after: options{reader("a", everyone)}, want: lines("let Group system:authenticated get secrets in all namespaces"),
		},
		"the account as a user":   {before: options{everywhere(secrets)}, after: options{reader("a", `{kind: User, name: "system:serviceaccount:home:app"}`)}},
		"cluster-admin":           {after: options{isAdmin}, want: lines(admin)},
		"less than cluster-admin": {before: options{isAdmin}, after: options{everywhere(secrets)}},
		"cluster-admin in one namespace": {
			after: options{ships(binding("RoleBinding", "cluster-admin", "{kind: ServiceAccount, name: app}"))},
			want:  lines("do anything with every resource in namespace home, through ClusterRole cluster-admin"),
		},
		"a role that does not exist": {
			after: options{ships(bound("later", ownAccount))},
			want:  lines("possibly do all that ClusterRole later allows in all namespaces: the role does not exist yet"),
		},
		"an account that exists":          {after: options{runsAs("robot")}, cluster: robotIsAdmin, want: lines(admin)},
		"an account that the CSV names":   {after: options{renamed("robot")}, cluster: robotIsAdmin, want: lines(admin)},
		"the account that it had":         {before: options{runsAs("robot")}, after: options{runsAs("robot")}, cluster: robotIsAdmin},
		"away from an account with roles": {before: options{runsAs("robot")}, cluster: robotIsAdmin},
		"an account with the same roles":  {after: options{runsAs("robot")}, cluster: having(bound("cluster-admin", robot+","+ownAccount))},
		"an account's token": {cluster: robotIsAdmin, want: lines(admin), after: options{ships(
			"{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, " +
				"metadata: {name: t, annotations: {kubernetes.io/service-account.name: robot}}}")}},
		"a right that only the cluster has given": {
			after: options{renamed("robot"), everywhere(secrets)}, cluster: having(clusterRole("a", "", "secrets"), bound("a", ownAccount)),
			want: lines("get secrets in all namespaces"),
		},
		"a wider role that someone has bound": {
			before: options{ships(clusterRole("a", "", "pods"))}, after: options{ships(clusterRole("a", "", "pods,secrets"))},
			cluster: having(bound("a", "{kind: User, name: ada}")), want: lines("let User ada get secrets in all namespaces"),
		},
		"an aggregation label": {after: options{ships(clusterRole("a", "to: view", "secrets"))}, want: lines("let whoever has ClusterRole view get secrets")},
		"another label":        {after: options{ships(clusterRole("a", "to: none", "secrets"))}},
		"from view to edit":    {before: options{ships(clusterRole("a", "to: view", "secrets"))}, after: options{ships(clusterRole("b", "to: edit", "secrets"))}},
		"from edit to view": {
			before: options{ships(clusterRole("a", "to: edit", "secrets"))}, after: options{ships(clusterRole("a", "to: view", "secrets"))},
			want: lines("let whoever has ClusterRole view get secrets"),
		},
		"a role that aggregates the cluster's": {
			after: options{ships(aggregator("a", "", "team: x"), bound("a", ownAccount))}, cluster: having(clusterRole("b", "team: x", "secrets")),
			want: lines("get secrets in all namespaces"),
		},
		"a live CSV with its roles": {
			before: options{csvOnly}, after: options{reader("a", everyone)}, cluster: having(clusterRole("a", "", "secrets"), bound("a", everyone)),
		},
		"a live CSV with a narrower role": {
			before: options{csvOnly}, after: options{reader("a", ownAccount)}, cluster: having(clusterRole("a", "", "pods"), bound("a", ownAccount)),
			want: lines("get secrets in all namespaces"),
		},
	})
}

func TestWebhooks(t *testing.T) {
	const selected = "objectSelector: {matchLabels: {a: b}}"
	validates := func(resources string) option { return webhook("Validating", resources, "") }
	compare(t, map[string]comparison{
		"the same":            {before: options{validates("pods")}, after: options{validates("pods")}},
		"no longer mutating":  {before: options{webhook("Mutating", "pods", "")}, after: options{validates("pods")}},
		"a new selector":      {before: options{validates("pods")}, after: options{webhook("Validating", "pods", selected)}},
		"one of subresources": {before: options{validates(`"pods/*"`)}, after: options{validates("pods/exec, pods")}},
		"a new webhook": {
			before: options{everywhere(rule("*", "*", "*"))}, after: options{validates("secrets")},
			want: lines("see and refuse requests to create secrets in namespace home"),
		},
		"now mutating": {
			before: options{validates("pods")}, after: options{webhook("Mutating", "pods", selected)},
			want: lines("see and change requests to create pods in namespace home, for objects with label a=b"),
		},
		"without its selector": {
			before: options{webhook("Validating", "pods", selected)}, after: options{validates("pods")},
			want: lines("see and refuse requests to create pods in namespace home"),
		},
		"a wildcard has no subresources": {
			before: options{validates(`"*"`)}, after: options{validates("pods, pods/exec")},
			want: lines("see and refuse requests to create pods/exec in namespace home"),
		},
		"an APIService": {want: lines("answer every request for the API metrics.k8s.io/v1"), after: options{withCSV(func(csv *fixture.CSV) {
			csv.Spec.APIServiceDefinitions.Owned = []v1alpha1.APIServiceDescription{
				{Name: "a", Group: "metrics.k8s.io", Version: "v1", Kind: "A", DeploymentName: "app"},
			}
		})}},
	})
}

func TestWhatCannotBeReadIsAPossibleGain(t *testing.T) {
	refusing, isAdmin := cluster{err: errors.New("forbidden")}, ships(bound("cluster-admin", ownAccount))
	compare(t, map[string]comparison{
		"the revision that runs": {
			before: options{func(r *release) { r.err = errors.New("lost") }}, want: lines("possibly any right, since psm cannot read the revision that runs: lost"),
		},
		"a role": {
			after: options{isAdmin}, cluster: refusing,
			want: lines("possibly do all that ClusterRole cluster-admin allows in all namespaces: psm cannot read the role: forbidden"),
		},
		"but not a role that was bound before": {before: options{isAdmin}, after: options{isAdmin}, cluster: refusing},
		"an account's bindings": {
			after: options{runsAs("robot")}, cluster: refusing,
			want: lines("possibly all that ServiceAccount robot may do, since psm cannot list the bindings: forbidden"),
		},
		"who has a role": {after: options{ships(clusterRole("a", "to: view", "pods"))}, cluster: refusing, want: lines(
			"possibly more for whoever has a role that aggregates the bundle's ClusterRoles, since psm cannot list the roles: forbidden",
			"possibly more for whoever is bound to the bundle's changed roles, since psm cannot list the bindings: forbidden")},
	})
}

func TestNewPermissionsCostNoRequest(t *testing.T) {
	c := &cluster{}
	assert.Len(t, rights.Gained(operator(t, "1.0.0"), operator(t, "2.0.0", everywhere(secrets)), c), 1)
	assert.Zero(t, c.requests)
}

func TestLargeRuleSets(t *testing.T) {
	many := func(prefix string, count int) (names []string) {
		for i := range count {
			names = append(names, fmt.Sprint(prefix, i))
		}
		return names
	}
	billion := everywhere(rbacv1.PolicyRule{Verbs: many("v", 1000), APIGroups: many("g", 1000), Resources: many("r", 1000)})
	rules := func(verbs string) option {
		var all []rbacv1.PolicyRule
		for _, resource := range many("r", 3000) {
			all = append(all, rule(verbs, "-", resource))
		}
		return inTargets(all...)
	}
	const tooMany = "possibly any right, since the revision has more new rules than psm compares"
	wide := targets(many("n", 1000)...)
	compare(t, map[string]comparison{
		"the same large rule": {before: options{billion}, after: options{billion}},
		"the same many rules": {before: options{rules("get,list"), wide}, after: options{rules("list,get"), wide}},
		"a new large rule":    {after: options{billion, inTargets(secrets)}, want: lines(tooMany, "get secrets in namespace home")},
	})
	gained := rights.Gained(operator(t, "1.0.0", rules("get")), operator(t, "2.0.0", rules("get,list")), &cluster{})
	assert.Equal(t, tooMany, gained[0])
}

func TestPublishedBundles(t *testing.T) {
	if len(fixture.Shared("bundles/previous")) == 0 {
		t.Skip("the published bundles are not beside this checkout")
	}
	read := func(path string) rights.Operator {
		revision, _, err := bundle.Read(path, os.DirFS(path), bundle.Options{Namespace: "home"})
		require.NoError(t, err)
		return rights.Operator{Revision: revision, Targets: []string{""}}
	}
	for _, path := range fixture.Shared("bundles/current/*") {
		current := read(path)
		assert.Empty(t, rights.Gained(current, current, &cluster{}), path)
		granted := rights.Gained(rights.Operator{}, current, &cluster{})
		assert.NotEmpty(t, granted, path)
		assert.NotContains(t, strings.Join(granted, "\n"), "more new rules", path)
	}
	gains := map[string][]string{
		"kepler-operator":            {"get, list and watch nodes in all namespaces"},
		"odf-node-recovery-operator": {"get the path /metrics"},
		"syndesis": {"get and list consoles.config.openshift.io, consoles.operator.openshift.io " +
			"and customresourcedefinitions.apiextensions.k8s.io in all namespaces"},
	}
	for _, path := range fixture.Shared("bundles/previous/*") {
		gained := rights.Gained(read(path), read(filepath.Join(path, "../../current", filepath.Base(path))), &cluster{})
		assert.Equal(t, gains[filepath.Base(path)], gained, path)
	}
}
