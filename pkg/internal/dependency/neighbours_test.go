package dependency

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/test/fixture"
)

func TestNeighbours(t *testing.T) {
	type namespace struct {
		live    []*observe.CSV
		planned []*desired.Revision
	}
	type option func(*namespace)
	manifest := func(name string, options ...fixture.Option) *desired.Revision {
		revision, err := desired.New(name+".yaml", fixture.New(append(options, fixture.WithName(name))...), "operators")
		require.NoError(t, err)
		return revision
	}
	planned := func(name string, options ...fixture.Option) option {
		return func(n *namespace) { n.planned = append(n.planned, manifest(name, options...)) }
	}
	live := func(name string, options ...fixture.Option) option {
		csv := manifest(name, options...).CSV
		spec, err := json.Marshal(&csv.Spec)
		require.NoError(t, err)
		return func(n *namespace) {
			n.live = append(n.live, observe.CSVOf(&kube.CSV{ObjectMeta: csv.ObjectMeta, Spec: spec}, nil, false))
		}
	}
	cache, disk := fixture.WithOwned("Cache"), fixture.WithOwned("Disk")
	for name, test := range map[string]struct {
		options []option
		want    []string
	}{
		"its own version counts":     {[]option{live("widget.v2", cache), planned("widget.v2", cache)}, []string{"widget.v2 Cache", "widget.v2 Cache planned"}},
		"its predecessor does not":   {[]option{live("widget.v1", cache), planned("widget.v2", cache)}, []string{"widget.v2 Cache planned"}},
		"a copy is no version of it": {[]option{live("widget.v1", cache, fixture.WithLabel("olm.copiedFrom", "elsewhere"))}, []string{"widget.v1 Cache"}},
		"two live versions of another both count": {
			[]option{live("disk.v1", disk), live("disk.v2", disk)}, []string{"disk.v1 Disk", "disk.v2 Disk"},
		},
		"another's next version is no second owner": {[]option{live("disk.v1", disk), planned("disk.v2", disk)}, []string{"disk.v1 Disk"}},
		"another's next version counts for what it adds": {
			[]option{live("disk.v1", disk), planned("disk.v2", disk, fixture.WithOwned("Tape"))}, []string{"disk.v1 Disk", "disk.v2 Tape planned"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var n namespace
			for _, option := range test.options {
				option(&n)
			}
			var got []string
			for _, neighbour := range Neighbours(manifest("widget.v2", cache), n.live, n.planned) {
				line := neighbour.Name
				for _, api := range neighbour.Owned {
					line += " " + api.Kind
				}
				if neighbour.Planned {
					line += " planned"
				}
				got = append(got, line)
			}
			assert.Equal(t, test.want, got)
		})
	}
}
