package store_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/store"
	"github.com/psm-project/psm/pkg/internal/watch"
	"github.com/psm-project/psm/test/harness"
)

// storeFormat1 stores a format-1 status for each CSV, and returns the instance as a command reads it.
func (w *world) storeFormat1(csvs ...string) store.Instance {
	shards := map[int]*corev1.ConfigMap{}
	for _, csv := range csvs {
		shard := state.ShardOf(w.Key(csv))
		if shards[shard] == nil {
			shards[shard] = state.NewStatusShard(w.owner, shard)
		}
		key, _, err := state.Status{Namespace: w.Namespace, Name: csv}.Entry()
		require.NoError(w, err)
		shards[shard].Data[state.FormatKey] = state.Format1
		shards[shard].Data[key] = fmt.Sprintf(`{"namespace":%q,"name":%q,"uid":%[2]q,"conditions":[{"type":"InSync","reason":"AsExpected"}]}`, w.Namespace, csv)
	}
	for _, cm := range shards {
		w.Create(cm)
	}
	instance := w.instance(w)
	require.Len(w, instance.Records, len(csvs))
	return instance
}

func (w *world) assertConverted() {
	assert.False(w, w.instance(w).HasFormat1)
	var list corev1.ConfigMapList
	require.NoError(w, w.Client.List(w.Context(), &list, client.InNamespace(w.Namespace), client.HasLabels{state.Label}))
	for _, cm := range list.Items {
		assert.Equal(w, "2", cm.Data[state.FormatKey], cm.Name)
	}
}

func TestConversionSurvivesCrashes(t *testing.T) {
	w := newWorld(t)
	// Shard 0 is written first. It gains one component's status, and loses the other's to a later shard.
	named := func(wanted func(csvShard, componentShard int) bool) string {
		for i := 0; ; i++ {
			if name := fmt.Sprint("app", i); wanted(state.ShardOf(w.Key(name+".v1")), state.ShardOf(w.Key(name))) {
				return name + ".v1"
			}
		}
	}
	arriving, leaving := named(func(from, to int) bool { return from > 0 && to == 0 }), named(func(from, to int) bool { return from == 0 && to > 0 })
	want := w.storeFormat1("packageserver", arriving, leaving)
	// Each process gets one write further than the last, since it repeats some writes.
	for allowed, finished := int32(1), false; !finished; allowed++ {
		require.Less(t, allowed, int32(30))
		var writes atomic.Int32
		w.Proxy.Inject(func(_ context.Context, r harness.Request) int {
			if r.Writes() && writes.Add(1) > allowed {
				return http.StatusForbidden
			}
			return 0
		})
		w.start(watch.NewSnapshot)
		finished = errors.Join(w.Records.Flush(t.Context()), w.publisher(state.Controller{}).Finish(t.Context())) == nil
		assert.ElementsMatch(t, want.Records, w.instance(t).Records)
		assert.ElementsMatch(t, want.Statuses, w.instance(t).Statuses)
	}
	w.assertConverted()
}

func TestStatusIsNotOverwrittenBeforeItsRecordIsStored(t *testing.T) {
	w := newWorld(t)
	want := w.storeFormat1("packageserver", "widget.v1")
	w.Proxy.Inject(func(_ context.Context, r harness.Request) int {
		if r.Method == http.MethodPost {
			return http.StatusForbidden
		}
		return 0
	})
	w.start(watch.NewSnapshot)
	require.Error(t, w.Records.Flush(t.Context()))
	w.publish(state.Controller{})
	require.Error(t, w.Forget(t.Context(), w.Key("other")))
	assert.Equal(t, want, w.instance(t))
}

func TestForgetConvertsTheOtherComponents(t *testing.T) {
	w := newWorld(t)
	w.storeFormat1("gadget.v1", "widget.v1")
	w.start(watch.NewSnapshot)
	require.NoError(t, w.Forget(t.Context(), w.key))
	w.assertConverted()
	assert.Equal(t, []state.Record{{Namespace: w.Namespace, Name: "gadget", CSVs: []state.CSV{{Name: "gadget.v1", Enforced: state.Enforced{UID: "gadget.v1"}}}}},
		w.instance(t).Records)
	require.Len(t, w.instance(t).Statuses, 1)
	assert.Equal(t, "gadget", w.instance(t).Statuses[0].Name)
}
