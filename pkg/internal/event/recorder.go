// Package event records psm's Events, each about a CSV or a ManagedOperator.
package event

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/text"
)

// Reasons of psm's Events, besides a condition's type followed by "Changed".
const (
	Created        = "Created"
	Adopted        = "Adopted"
	Updated        = "Updated"
	Repaired       = "Repaired"
	Fight          = "Fight"
	Prompted       = "Prompted"
	Withdrawn      = "Withdrawn"
	RolledBack     = "RolledBack"
	Retired        = "Retired"
	Pruned         = "Pruned"
	Collected      = "Collected"
	SchemaWarning  = "SchemaWarning"
	Subscribed     = "Subscribed"
	ReleaseWaiting = "ReleaseWaiting"
	Deprecated     = "Deprecated"
	Ready          = "Ready"
	NotReady       = "NotReady"
)

const (
	// capacity is the size of the broadcaster's queue, which silently drops further Events.
	capacity   = 1000
	patience   = time.Minute
	maxMessage = 1024
)

// Recorder is client-go's EventRecorder with a sink that only creates Events.
// client-go's own sink merges similar Events, which loses the writers' names and needs the right to patch.
type Recorder struct {
	// DeclaredBy, unless nil, returns the object that gets a copy of the Events about a CSV, or nil.
	DeclaredBy func(csv types.NamespacedName) *corev1.ObjectReference

	recorder record.EventRecorder
	client   client.Client
	writes   *kube.Activity
	dropped  prometheus.Counter

	waiting  atomic.Int32
	flushing atomic.Bool
	// lastFault belongs to the sink's goroutine.
	lastFault string
}

// NewRecorder stores Events in the background until ctx ends. It lets the writes that enforce manifests go first.
func NewRecorder(ctx context.Context, c client.Client, writes *kube.Activity, dropped prometheus.Counter) *Recorder {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	r := &Recorder{client: c, writes: writes, dropped: dropped}
	r.recorder = broadcaster.NewRecorder(runtime.NewScheme(), corev1.EventSource{Component: drift.FieldManager})
	broadcaster.StartEventWatcher(func(event *corev1.Event) { r.store(ctx, event) })
	return r
}

// Normal records that something was done about a CSV. It never blocks. uid may be empty.
func (r *Recorder) Normal(csv types.NamespacedName, uid types.UID, reason, message string) {
	r.record(csv, uid, corev1.EventTypeNormal, reason, message)
}

// Warning is like Normal, for an Event of the type Warning.
func (r *Recorder) Warning(csv types.NamespacedName, uid types.UID, reason, message string) {
	r.record(csv, uid, corev1.EventTypeWarning, reason, message)
}

func (r *Recorder) record(csv types.NamespacedName, uid types.UID, eventType, reason, message string) {
	r.About(&corev1.ObjectReference{
		APIVersion: kube.CSVKind.GroupVersion().String(), Kind: kube.CSVKind.Kind, Namespace: csv.Namespace, Name: csv.Name, UID: uid,
	}, eventType, reason, message)
	// The object has Events of its own for the changes of its conditions.
	if r.DeclaredBy != nil && !strings.HasSuffix(reason, "Changed") {
		if object := r.DeclaredBy(csv); object != nil {
			r.About(object, eventType, reason, "CSV "+csv.Name+": "+message)
		}
	}
}

// About records an Event about any object. It never blocks.
func (r *Recorder) About(object *corev1.ObjectReference, eventType, reason, message string) {
	if r.waiting.Add(1) > capacity {
		r.waiting.Add(-1)
		r.dropped.Inc()
		return
	}
	r.recorder.Event(object, eventType, reason, text.Line(message, maxMessage))
}

// Flush waits until the Events so far are stored, or ctx ends.
func (r *Recorder) Flush(ctx context.Context) {
	r.flushing.Store(true)
	_ = wait.PollUntilContextCancel(ctx, 5*time.Millisecond, true, func(context.Context) (bool, error) { return r.waiting.Load() == 0, nil })
}

func (r *Recorder) store(ctx context.Context, event *corev1.Event) {
	defer r.waiting.Add(-1)
	_ = wait.PollUntilContextCancel(ctx, kube.Lull, true, func(context.Context) (bool, error) {
		nearlyFull := r.waiting.Load() > capacity*9/10
		return nearlyFull || r.flushing.Load() || !r.writes.Defers(event.FirstTimestamp.Time, patience), nil
	})
	passing := func(err error) bool {
		return ctx.Err() == nil && !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err) && !apierrors.IsInvalid(err)
	}
	err := retry.OnError(wait.Backoff{Steps: 4, Duration: 100 * time.Millisecond, Factor: 2}, passing, func() error {
		return client.IgnoreAlreadyExists(r.client.Create(ctx, event.DeepCopy()))
	})
	if err == nil || ctx.Err() != nil {
		return
	}
	r.dropped.Inc()
	if err.Error() != r.lastFault {
		r.lastFault = err.Error()
		logr.FromContextOrDiscard(ctx).Error(err, "Dropped an Event")
	}
}
