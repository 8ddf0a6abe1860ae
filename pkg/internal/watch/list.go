package watch

import (
	"context"
	"maps"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/internal/kube"
)

func (m *Informer[T]) selection(s *stream) client.ListOptions {
	return client.ListOptions{Namespace: s.scope, LabelSelector: m.kind.Labels, FieldSelector: m.kind.Fields}
}

func (m *Informer[T]) newList() client.ObjectList {
	list, _ := m.kind.List.DeepCopyObject().(client.ObjectList)
	return list
}

func (m *Informer[T]) list(ctx context.Context, selection client.ListOptions, visit func(client.Object)) (resourceVersion string, _ error) {
	page := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		list, selection := m.newList(), selection
		selection.Limit, selection.Continue = options.Limit, options.Continue
		return list, m.cache.client.List(ctx, list, &selection)
	}
	return kube.Each(ctx, page, func(object client.Object) error {
		visit(object)
		return nil
	})
}

// relist replaces the values that a stream follows.
func (m *Informer[T]) relist(ctx context.Context, s *stream) error {
	items, version := map[client.ObjectKey]item[T]{}, ""
	var err error
	if m.kind.ChangesOnly {
		list := m.newList()
		err = m.cache.client.List(ctx, list, client.InNamespace(s.scope), client.Limit(1))
		version = list.GetResourceVersion()
	} else {
		version, err = m.list(ctx, m.selection(s), func(object client.Object) {
			if key := client.ObjectKeyFromObject(object); m.keeps(key.Namespace) {
				items[key] = item[T]{value: m.kind.Keep(object, m.Get(key)), version: object.GetResourceVersion()}
			}
		})
	}
	if err != nil {
		if m.kind.Explain != nil {
			err = m.kind.Explain(ctx, err)
		}
		if !m.refusesSharing(s, err) {
			m.report(s, err)
		}
		return err
	}
	for _, c := range m.replace(s, items, version) {
		m.handlers.Changed(c.before, c.after)
	}
	m.refreshed(s)
	return nil
}

type change[T any] struct{ before, after *T }

func (m *Informer[T]) replace(s *stream, items map[client.ObjectKey]item[T], version string) (changes []change[T]) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s.ctx.Err() != nil {
		return nil
	}
	held, covered := m.items, m.wanted
	if s.scope != "" {
		held, covered = map[string]map[string]item[T]{s.scope: m.items[s.scope]}, map[string]bool{s.scope: true}
	}
	for namespace, names := range held {
		for name := range names {
			if key := (client.ObjectKey{Namespace: namespace, Name: name}); items[key].value == nil {
				items[key] = item[T]{}
			}
		}
	}
	for key, next := range items {
		if before := m.items[key.Namespace][key.Name].value; m.listed[key.Namespace] && !reflect.DeepEqual(before, next.value) {
			changes = append(changes, change[T]{before, next.value})
		}
		if m.holds(key.Namespace) {
			m.store(key, next)
		}
	}
	maps.Copy(m.listed, covered)
	s.advance(version)
	return changes
}
