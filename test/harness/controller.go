package harness

import (
	"context"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

// RunController runs a reconciler in this process until the test ends. It returns a function that gives what the reconciler has logged.
func RunController[K comparable](t T, queue source.TypedSource[K], reconciler reconcile.TypedReconciler[K]) (log func() string) {
	t.Helper()
	printed := &output{}
	logger := funcr.New(func(_, line string) { _, _ = printed.Write([]byte(line + "\n")) }, funcr.Options{})
	c, err := controller.NewTypedUnmanaged("test", controller.TypedOptions[K]{
		Reconciler: reconciler, SkipNameValidation: new(true), UsePriorityQueue: new(true), RecoverPanic: new(false),
		LogConstructor: func(*K) logr.Logger { return logger },
	})
	require.NoError(t, err)
	require.NoError(t, c.Watch(queue))
	background(t, func(ctx context.Context) { assert.NoError(t, c.Start(ctx)) })
	return printed.Log
}
