package kube

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"
)

// pageSize bounds the memory of a list. A CSV can have half a megabyte.
const pageSize = 250

// Each visits every object of a list, holding a page or two at a time. It returns the resourceVersion to watch from.
func Each[O runtime.Object](ctx context.Context, page pager.ListPageFunc, visit func(O) error) (resourceVersion string, _ error) {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		list, err := page(ctx, options)
		if err == nil && options.Continue == "" {
			resourceVersion, err = meta.NewAccessor().ResourceVersion(list)
		}
		return list, err
	})
	pages.PageSize, pages.PageBufferSize = pageSize, 0
	err := pages.EachListItemWithAlloc(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		object, ok := item.(O)
		if !ok {
			return fmt.Errorf("the list holds a %T", item)
		}
		return visit(object)
	})
	if err != nil {
		return "", err
	}
	return resourceVersion, nil
}
