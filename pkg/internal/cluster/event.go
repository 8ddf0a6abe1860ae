package cluster

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/prune"
	"github.com/psm-project/psm/pkg/internal/text"
)

// NewEvent describes something that happened to a CSV just now.
//
// client-go's recorders merge and drop similar Events. Here each one is kept,
// since each names a writer, and the pacing of fights bounds their rate.
func NewEvent(key desired.Key, uid types.UID, eventType, reason, message string) *corev1.Event {
	const maxPrefix, maxMessage = 200, 1024
	now := metav1.NewTime(time.Now())
	prefix := strings.TrimRight(key.Name[:min(len(key.Name), maxPrefix)], ".-")
	return &corev1.Event{
		TypeMeta:   events.TypeMeta(),
		ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: fmt.Sprintf("%s.%x%04x", prefix, now.UnixNano(), rand.N(1<<16))},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: csvs.TypeMeta().APIVersion, Kind: csvs.Kind, Namespace: key.Namespace, Name: key.Name, UID: uid,
		},
		Type: eventType, Reason: reason, Message: text.Line(message, maxMessage),
		Source: corev1.EventSource{Component: drift.FieldManager}, ReportingController: drift.FieldManager,
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}
}

// CollectedEvent tells of a deletion, as an Event about the missing owner.
func CollectedEvent(o *prune.Object) *corev1.Event {
	return NewEvent(o.Owner, "", corev1.EventTypeNormal, "Collected", fmt.Sprintf("Deleted %s %s, which this CSV left behind", o.Kind, o.Name))
}

// Record stores an Event. Doing so twice stores it once.
func (c *Cluster) Record(ctx context.Context, event *corev1.Event) error {
	if _, err := kube.Create(ctx, c.api, events, event); err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("record Event %s in %s: %w", event.Reason, event.Namespace, err)
	}
	return nil
}
