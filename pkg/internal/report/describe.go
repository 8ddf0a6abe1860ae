package report

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/state"
)

// Description is all that is known of one component.
type Description struct {
	Entry
	Record state.Record
	Pods   []corev1.Pod
	// Events are about the component's CSVs and pods, the oldest first.
	Events []corev1.Event
	// PodsErr and EventsErr say why Pods and Events are empty. A user who may read the status may lack those rights.
	PodsErr, EventsErr error
}

// Describe adds the record, the pods and the Events to an entry.
func (r *Report) Describe(ctx context.Context, c *kube.Client, e Entry) Description {
	d := Description{Entry: e, Record: r.RecordOf(e)}
	d.Pods, d.PodsErr = podsOf(ctx, c, e.Key())
	if kube.IsUnreachable(d.PodsErr) {
		d.EventsErr = d.PodsErr
		return d
	}
	csvs := append([]string{e.Name}, d.Record.Known().CSVs...)
	var events corev1.EventList
	d.EventsErr = c.List(ctx, &events, client.InNamespace(e.Namespace))
	d.Events = slices.DeleteFunc(events.Items, func(event corev1.Event) bool {
		about := event.InvolvedObject
		if about.Kind == kube.CSVKind.Kind {
			return !slices.Contains(csvs, about.Name)
		}
		return event.Type != corev1.EventTypeWarning || !slices.ContainsFunc(d.Pods, func(pod corev1.Pod) bool { return pod.UID == about.UID })
	})
	slices.SortStableFunc(d.Events, func(a, b corev1.Event) int { return LastSeen(a).Compare(LastSeen(b)) })
	return d
}

// LastSeen is when an Event last happened, whichever of the two APIs recorded it.
func LastSeen(event corev1.Event) time.Time {
	if event.Series != nil {
		return event.Series.LastObservedTime.Time
	}
	return cmp.Or(event.LastTimestamp.Time, event.EventTime.Time, event.CreationTimestamp.Time)
}

func podsOf(ctx context.Context, c *kube.Client, csv desired.Key) ([]corev1.Pod, error) {
	stored := &kube.CSV{}
	if found, err := c.Find(ctx, csv, stored); !found {
		return nil, err
	}
	var pods []corev1.Pod
	for _, d := range drift.Decode(stored.ObjectMeta, stored.Spec).CSV.Spec.InstallStrategy.StrategySpec.DeploymentSpecs {
		selector, err := metav1.LabelSelectorAsSelector(d.Spec.Selector)
		if err != nil || d.Spec.Selector == nil || selector.Empty() {
			continue // no Deployment can have it
		}
		var list corev1.PodList
		if err := c.List(ctx, &list, client.InNamespace(csv.Namespace), client.MatchingLabelsSelector{Selector: selector}); err != nil {
			return nil, err
		}
		pods = append(pods, list.Items...)
	}
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return cmp.Compare(a.Name, b.Name) })
	return slices.CompactFunc(pods, func(a, b corev1.Pod) bool { return a.Name == b.Name }), nil
}
