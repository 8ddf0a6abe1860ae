package store_test

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/store"
	"github.com/psm-project/psm/pkg/internal/watch"
	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

// revision has one object of a kind, with that many bytes that do not compress.
func (w *world) revision(slot int, kind string, size int) (state.Revision, *desired.Revision) {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	revision := &desired.Revision{CSV: fixture.New(fixture.WithNamespace(w.Namespace)), Bundle: &desired.Bundle{Name: "widget", Objects: []*desired.Object{
		{Ref: desired.Ref{Version: "v1", Kind: kind, Name: "data"}, Digest: fmt.Sprint(kind, size), Content: content},
	}}}
	return state.Revision{Number: 1, Slot: slot, Digest: revision.Digest(), Secret: revision.HasSecrets()}, revision
}

func (w *world) parts(kind schema.GroupVersionKind) int {
	list := kube.MetadataList(kind)
	require.NoError(w, w.Cluster.List(w.Context(), list, client.InNamespace(w.Namespace), client.MatchingLabels(state.RevisionLabels("one"))))
	return len(list.Items)
}

func TestRevisionIsStoredWhole(t *testing.T) {
	for name, test := range map[string]struct {
		kind                      string
		size, configMaps, secrets int
	}{
		"7 MB":          {kind: "ConfigMap", size: 7_000_000, configMaps: 7},
		"with a Secret": {kind: "Secret", size: 10, secrets: 1},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			entry, revision := w.revision(0, test.kind, test.size)
			require.NoError(t, w.Revisions.Save(t.Context(), w.key, entry, revision))
			assert.Equal(t, test.configMaps, w.parts(kube.ConfigMapKind))
			assert.Equal(t, test.secrets, w.parts(kube.SecretKind))

			w.start(watch.NewSnapshot)
			writes := w.Writes()
			require.NoError(t, w.Revisions.Save(t.Context(), w.key, entry, revision))
			assert.Equal(t, writes, w.Writes())
			loaded, err := w.Revisions.Load(t.Context(), w.key, entry)
			require.NoError(t, err)
			assert.Equal(t, entry.Digest, loaded.Digest())
			assert.True(t, bytes.Equal(revision.Objects()[0].Content, loaded.Objects()[0].Content))
		})
	}
}

func TestSlotIsReused(t *testing.T) {
	w := newWorld(t)
	oldEntry, old := w.revision(0, "ConfigMap", 1_100_000)
	entry, revision := w.revision(0, "ConfigMap", 10)
	require.NoError(t, w.Revisions.Save(t.Context(), w.key, oldEntry, old))
	w.Revisions.SaveLater(w.key, entry, revision)
	_, err := w.Revisions.Reconcile(t.Context(), w.key)
	require.NoError(t, err)
	_, err = w.Revisions.Load(t.Context(), w.key, entry)
	require.NoError(t, err)
	_, err = w.Revisions.Load(t.Context(), w.key, oldEntry)
	assert.ErrorContains(t, err, "is not stored")
}

func TestDiscardedRevisionIsGone(t *testing.T) {
	for name, test := range map[string]struct {
		discard   func(*store.Revisions, context.Context, desired.Key, []state.Revision) error
		forbidden bool
		left      int
	}{
		"deleted":                     {discard: (*store.Revisions).Delete},
		"without the right to delete": {discard: (*store.Revisions).Delete, forbidden: true, left: 1},
		"emptied":                     {discard: (*store.Revisions).Empty, left: 1},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.Proxy.Refuse(http.StatusForbidden, func(r harness.Request) bool { return test.forbidden && r.Method == http.MethodDelete })
			entry, revision := w.revision(0, "Secret", 10)
			require.NoError(t, w.Revisions.Save(t.Context(), w.key, entry, revision))
			require.NoError(t, test.discard(w.Revisions, t.Context(), w.key, []state.Revision{entry}))
			assert.Equal(t, test.left, w.parts(kube.SecretKind))
			_, err := w.Revisions.Load(t.Context(), w.key, entry)
			require.ErrorContains(t, err, "is not stored")

			require.NoError(t, w.Revisions.Save(t.Context(), w.key, entry, revision))
			_, err = w.Revisions.Load(t.Context(), w.key, entry)
			assert.NoError(t, err)
		})
	}
}

func TestASecretIsEmptiedWhenItsSlotIsReused(t *testing.T) {
	w := newWorld(t)
	oldEntry, old := w.revision(0, "Secret", 10)
	require.NoError(t, w.Revisions.Save(t.Context(), w.key, oldEntry, old))
	entry, revision := w.revision(0, "ConfigMap", 10)
	entry.Number = 7
	require.NoError(t, w.Revisions.Save(t.Context(), w.key, entry, revision))
	_, err := w.Revisions.Load(t.Context(), w.key, oldEntry)
	assert.ErrorContains(t, err, "is not stored")
}

func TestASecretThatLeftTheHistoryGoesWithItsComponent(t *testing.T) {
	for name, remove := range map[string]func(*world) error{
		"pruned": func(w *world) error {
			return w.Revisions.Delete(w.Context(), w.key, []state.Revision{{Slot: 1, Bundle: true}})
		},
		"deleted": func(w *world) error { return w.Forget(w.Context(), w.key) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			entry, revision := w.revision(0, "Secret", 10)
			require.NoError(t, w.Revisions.Save(t.Context(), w.key, entry, revision))
			require.NoError(t, remove(w))
			assert.Zero(t, w.parts(kube.SecretKind))
		})
	}
}

func TestTheRevisionsOfAFormerInstanceGoWithTheComponent(t *testing.T) {
	for name, test := range map[string]struct {
		// takeovers is the former instance's count. This instance's is 1.
		takeovers                     int
		prune, running, namespaceOnly bool
		wantContent, wantRecord       bool
	}{
		"pruned":                          {prune: true},
		"with rights in the namespace":    {prune: true, namespaceOnly: true},
		"forgotten without --prune":       {wantRecord: true},
		"unless that instance runs":       {prune: true, running: true, wantContent: true, wantRecord: true},
		"or has taken the component back": {prune: true, takeovers: 2, wantContent: true, wantRecord: true},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			owner := desired.Owner{Namespace: w.Namespace, Instance: "former"}
			open := func() *store.Store {
				s, err := store.Open(t.Context(), watch.NewSnapshot(t.Context(), w.Client), w.Client, owner)
				require.NoError(t, err)
				return s
			}
			description, err := state.Controller{Namespace: owner.Namespace, Instance: owner.Instance, Stopped: !test.running}.ConfigMap()
			require.NoError(t, err)
			w.Create(description)
			entry, revision := w.revision(0, "Secret", 10)
			record := state.Record{Namespace: w.key.Namespace, Name: w.key.Name, History: []state.Revision{entry}, Takeovers: test.takeovers}
			former := open()
			former.Records.Put(record)
			require.NoError(t, former.Records.Flush(t.Context()))
			require.NoError(t, former.Revisions.Save(t.Context(), w.key, entry, revision))
			w.Proxy.Refuse(http.StatusForbidden, func(r harness.Request) bool { return test.namespaceOnly && !strings.Contains(r.Path, "/namespaces/") })

			record.Takeovers = 1
			require.NoError(t, w.Discard(t.Context(), record, test.prune))
			_, err = former.Revisions.Load(t.Context(), w.key, entry)
			assert.Equal(t, test.wantContent, err == nil, err)
			assert.Equal(t, test.wantRecord, open().Records.Get(w.key).Exists)
		})
	}
}
