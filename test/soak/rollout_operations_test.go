package soak

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

type rolloutOperation = operation[*rollouts, *operator]

var rolloutMix = []rolloutOperation{
	{"progress", 25, (*rollouts).progress}, {"settle", 8, (*rollouts).settle},
	{"upgrade", 12, (*rollouts).upgrade}, {"change in place", 4, (*rollouts).changeInPlace}, {"revert", 7, (*rollouts).revert},
	{"bad release", 7, (*rollouts).badRelease}, {"bad change in place", 3, (*rollouts).badChangeInPlace},
	{"rollback", 4, (*rollouts).rollback}, {"retry", 3, (*rollouts).retry}, {"pause", 2, (*rollouts).pause}, {"resume", 4, (*rollouts).resume},
	{"tamper", 7, (*rollouts).tamper}, {"create a resource", 4, (*rollouts).createResource}, {"kill", 4, (*rollouts).kill},
	{"toggle the registry", 4, func(s *rollouts, _ *operator) { s.registryDown.Store(!s.registryDown.Load()) }},
	{"drop", 3, func(s *rollouts, _ *operator) { s.Proxy.DropConnections() }},
}

// publish makes a release the only one of its operator among the manifests.
func (s *rollouts) publish(o *operator, r release) {
	o.offered = r
	bundle := fixture.NewBundle(o.name, fixture.WithVersion(r.version), fixture.WithCSV(fixture.WithImage(r.image), fixture.WithReplaces(r.replaces)))
	var source string
	switch o.source {
	case asLoneCSV:
		strategy := &bundle.CSV.Spec.InstallStrategy.StrategySpec
		bundle.CSV.Spec.CustomResourceDefinitions.Owned, strategy.Permissions, strategy.ClusterPermissions = nil, nil, nil
		s.WriteFile(o.name+".yaml", fixture.YAML(bundle.CSV))
		return
	case fromFolder:
		source = bundle.Write(s.t, filepath.Join(s.TempDir(), "bundle"))
	case fromImage:
		_, tag, _ := strings.Cut(r.image, ":")
		source = strings.Replace(bundle.Push(s.t, s.registry, tag), s.registry.Listener.Addr().String(), s.gateway.Listener.Addr().String(), 1)
	}
	s.WriteFile(o.name+".yaml", fmt.Sprintf("{apiVersion: psm/v1, kind: Bundle, metadata: {name: %s}, spec: {source: %q}}", o.name, source))
}

func (s *rollouts) publishGood(o *operator, r release) {
	r.image = fmt.Sprintf("registry.example/%s:%s-%d", o.name, r.version, s.step)
	o.good = append(o.good, r)
	s.publish(o, r)
}

func (s *rollouts) publishBad(o *operator, r release) {
	r.image = fmt.Sprint("registry.example/missing:", s.step)
	s.publish(o, r)
}

// next names its predecessor half of the time, as published operators do.
func (s *rollouts) next(o *operator) release {
	o.newest = fmt.Sprintf("%d.0.0", s.step+2)
	return release{version: o.newest, replaces: []string{"", o.csvName(o.offered.version)}[s.random.IntN(2)]}
}

func (s *rollouts) upgrade(o *operator)          { s.publishGood(o, s.next(o)) }
func (s *rollouts) changeInPlace(o *operator)    { s.publishGood(o, o.offered) }
func (s *rollouts) badRelease(o *operator)       { s.publishBad(o, s.next(o)) }
func (s *rollouts) badChangeInPlace(o *operator) { s.publishBad(o, o.offered) }
func (s *rollouts) revert(o *operator)           { s.publish(o, o.good[s.random.IntN(len(o.good))]) }

// rollback and retry may be refused, or go unanswered. The invariants hold either way.
func (s *rollouts) rollback(o *operator) { s.Run("rollback", o.name, "--timeout", "2s") }
func (s *rollouts) retry(o *operator)    { s.Run("retry", o.name, "--timeout", "2s") }

func (s *rollouts) pause(o *operator) {
	o.paused = true
	s.Run("pause", o.name, "--timeout", "2s")
}

func (s *rollouts) resume(o *operator) {
	if !o.paused {
		return
	}
	o.paused = false
	if result := s.Run("resume", o.name, "--timeout", "2s"); result.Code != 0 {
		require.Contains(s, result.Stderr, "the change is stored")
	}
}

// progress lets psm make a few more writes, so that the next operation meets a rollout at any of its steps.
func (s *rollouts) progress(*operator) {
	writes := func() int { return len(s.Proxy.Requests(harness.Request.Writes)) }
	target := writes() + 1 + s.random.IntN(12)
	// It times out when psm has nothing to do.
	_ = wait.PollUntilContextTimeout(s.Context(), 5*time.Millisecond, 2*time.Second, true, func(context.Context) (bool, error) { return writes() >= target, nil })
}

// settle stops the faults until one operator has converged.
func (s *rollouts) settle(o *operator) {
	s.Proxy.Inject(nil)
	defer s.Proxy.Inject(s.faults)
	s.resume(o)
	// A registry that is down holds up only its own operator, and going back to an older version.
	if o.source == fromImage || o.offered.version != o.newest {
		s.registryDown.Store(false)
	}
	s.awaitSettled(o)
}

func (s *rollouts) tamper(o *operator) {
	edit, writer := harness.Patch(`{"spec": {"displayName": "Edited"}}`), client.FieldOwner(fmt.Sprint("writer-", s.step))
	require.NoError(s, client.IgnoreNotFound(s.Cluster.Patch(s.Context(), s.Ref(o.csvName(o.offered.version)), edit, writer)))
	s.Delete(&corev1.ConfigMap{ObjectMeta: s.Meta(o.name + "-settings")}, harness.Owned("ClusterRole", o.name+"-reader", nil))
}

func (s *rollouts) createResource(o *operator) {
	if o.source == asLoneCSV {
		return
	}
	thing := &unstructured.Unstructured{}
	thing.SetAPIVersion(o.name + ".example.com/v1")
	thing.SetKind("Thing")
	thing.SetNamespace(s.Namespace)
	thing.SetGenerateName("thing-")
	s.keep(thing)
}

func (s *rollouts) kill(*operator) {
	require.True(s, s.psm.Running(), "psm has exited")
	s.psm.Kill()
	s.Delete(&coordinationv1.Lease{ObjectMeta: s.Meta("psm-default-lock")}) // in place of waiting for it to expire
	s.start()
}

func (s *rollouts) backUp(*operator) {
	s.withoutOLM(s.Cluster.BackUpEtcd)
	s.backedUp = len(s.kept)
}

// restore leaves psm running. It may bring back a pause, and the Lease of a psm that has been killed since.
func (s *rollouts) restore(*operator) {
	s.withoutOLM(s.Cluster.RestoreEtcd)
	s.Delete(&coordinationv1.Lease{ObjectMeta: s.Meta("psm-default-lock")})
	s.kept = slices.Clip(s.kept[:s.backedUp])
	for _, o := range s.operators {
		o.paused = true
		s.resume(o)
	}
}

// withoutOLM restarts OLM and the watches for gaps around an outage of the control plane.
func (s *rollouts) withoutOLM(outage func() error) {
	s.requireNoGaps()
	s.stopOLM()
	require.NoError(s, outage())
	s.runOLM()
}
