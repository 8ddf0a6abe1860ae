package health

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/psm-project/psm/test/fixture"
)

func TestLagging(t *testing.T) {
	image, proxy, otherProxy := fixture.WithImage("v2"), fixture.WithEnv("HTTP_PROXY", "a"), fixture.WithEnv("HTTP_PROXY", "b")
	running := func(value string) option {
		return func(o *component) { o.Workloads[0].Deployment.Env = map[string]string{"manager/HTTP_PROXY": value} }
	}
	// changedUnseen has psm change the CSV before it has seen the Deployment, which was last written that much later.
	changedUnseen := func(later time.Duration) option {
		return func(o *component) {
			o.Previous.Installs = BeforeChange(nil, []*Wanted{wanted(image)})
			o.CSV.Written, o.Workloads[0].Deployment.Written = start, start.Add(later)
		}
	}
	for name, tc := range map[string]struct {
		given with
		lags  bool
	}{
		"first sight":                  {},
		"no change":                    {given: with{after()}},
		"a new image":                  {with{after(), wanting(image)}, true},
		"still, at the next pass":      {with{after(withNewSpec), wanting(image)}, true},
		"until OLM installs it":        {given: with{after(withNewSpec), wanting(image), reinstalled}},
		"or it is taken back":          {given: with{after(withNewSpec)}},
		"new replicas":                 {with{after(), wanting(fixture.WithReplicas(2))}, true},
		"a new variable":               {with{after(), wanting(proxy)}, true},
		"a new value":                  {with{after(wanting(proxy), running("a")), wanting(otherProxy), running("a")}, true},
		"a value that OLM overrides":   {given: with{after(wanting(proxy), running("olm")), wanting(otherProxy), running("olm")}},
		"a new annotation":             {with{after(), wanting(fixture.WithAnnotation("k", "v"))}, true},
		"one of OLM's own":             {given: with{after(), wanting(fixture.WithAnnotation("olm.targetNamespaces", "a"))}},
		"the predecessor's Deployment": {with{withPredecessor, func(o *component) { o.Workloads[0].Deployment.Owner = "web.v0" }}, true},
		"written before the change":    {with{changedUnseen(-time.Second)}, true},
		"written after the change":     {given: with{changedUnseen(time.Second)}},
	} {
		assert.Equal(t, tc.lags, len(Assess(&observe(tc.given...).Observation, start).Lagging) > 0, name)
	}
}
