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

func (in *Informer[T]) selection(s *stream) client.ListOptions {
	return client.ListOptions{Namespace: s.scope, LabelSelector: in.kind.Labels, FieldSelector: in.kind.Fields}
}

func (in *Informer[T]) newList() client.ObjectList {
	list, _ := in.kind.List.DeepCopyObject().(client.ObjectList)
	return list
}

func (in *Informer[T]) list(ctx context.Context, selection client.ListOptions, visit func(client.Object)) (resourceVersion string, _ error) {
	page := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		list, selection := in.newList(), selection
		selection.Limit, selection.Continue = options.Limit, options.Continue
		return list, in.cache.client.List(ctx, list, &selection)
	}
	return kube.Each(ctx, page, func(object client.Object) error {
		visit(object)
		return nil
	})
}

func (in *Informer[T]) relist(ctx context.Context, s *stream) error {
	items, version := map[client.ObjectKey]item[T]{}, ""
	var err error
	if in.kind.ChangesOnly {
		list := in.newList()
		err = in.cache.client.List(ctx, list, client.InNamespace(s.scope), client.Limit(1))
		version = list.GetResourceVersion()
	} else {
		version, err = in.list(ctx, in.selection(s), func(object client.Object) {
			if key := client.ObjectKeyFromObject(object); in.keeps(key.Namespace) {
				items[key] = item[T]{value: in.kind.Keep(object, in.Get(key)), version: object.GetResourceVersion()}
			}
		})
	}
	if err != nil {
		if in.kind.Explain != nil {
			err = in.kind.Explain(ctx, err)
		}
		if !in.refusesSharing(s, err) {
			in.report(s, err)
		}
		return err
	}
	for _, c := range in.replace(s, items, version) {
		in.handlers.Changed(c.before, c.after)
	}
	in.refreshed(s)
	return nil
}

type change[T any] struct{ before, after *T }

func (in *Informer[T]) replace(s *stream, items map[client.ObjectKey]item[T], version string) (changes []change[T]) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if s.ctx.Err() != nil {
		return nil
	}
	cached, covered := in.items, in.wanted
	if s.scope != "" {
		cached, covered = map[string]map[string]item[T]{s.scope: in.items[s.scope]}, map[string]bool{s.scope: true}
	}
	for namespace, names := range cached {
		for name := range names {
			if key := (client.ObjectKey{Namespace: namespace, Name: name}); items[key].value == nil {
				items[key] = item[T]{}
			}
		}
	}
	for key, next := range items {
		if before := in.items[key.Namespace][key.Name].value; in.listed[key.Namespace] && !reflect.DeepEqual(before, next.value) {
			changes = append(changes, change[T]{before, next.value})
		}
		if in.holds(key.Namespace) {
			in.store(key, next)
		}
	}
	maps.Copy(in.listed, covered)
	s.advance(version)
	return changes
}
