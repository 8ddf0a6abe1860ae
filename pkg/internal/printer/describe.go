package printer

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/report"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/text"
)

const (
	// listedNames is how many objects of one kind are named, and listedEvents how many of the last Events are shown.
	listedNames  = 4
	listedEvents = 10
)

// Description formats the output of `psm describe`.
func Description(d report.Description, now time.Time, width int) string {
	p := &page{width: width}
	p.summary(d)
	p.heading("Conditions:")
	for _, c := range d.Conditions {
		p.line("  ", "%s", conditionLine(c))
		if advice := adviceFor(c, d.Entry); advice != "" {
			p.line("    ", "To do: %s", advice)
		}
	}
	if d.Unsettled != "" {
		p.line("  ", "%s", unsettledLine(d.Entry))
	}
	p.objects(d.Record.Inventory)
	p.pods(d, now)
	if len(d.Repairs) > 0 {
		p.heading("Repairs:")
		for _, repair := range d.Repairs {
			p.line("  ", "%s", repairLine(repair))
		}
	}
	if len(d.Record.History) > 0 {
		p.heading("Rollouts:")
		p.history("  ", d.Record)
	}
	p.events(d, now)
	return p.String()
}

func (p *page) summary(d report.Description) {
	instance, revision, pause := d.Owner.String(), d.Revision, "no"
	if d.Stale {
		instance += " (not running: this status is stale, and nothing is enforced)"
	}
	if target := d.Record.Target(); target != nil && target.Digest == d.Revision {
		revision = fmt.Sprintf("%s (number %d)", revision, target.Number)
	}
	if v := health.ConditionOf(d.Conditions, health.Paused); v.Status == metav1.ConditionTrue {
		pause = v.Message
	}
	rows := [][]string{
		{"Name:", d.Name}, {"Namespace:", d.Namespace}, {"Component:", d.ComponentKey().Name}, {"Version:", d.Version}, {"Phase:", d.Phase},
		{"Instance:", instance}, {"Source:", d.Source},
	}
	if d.Image != "" {
		rows = append(rows, []string{"Image:", d.Image})
	}
	rows = append(rows, []string{"Revision:", revision})
	if d.Offered != "" && d.Offered != d.Revision {
		rows = append(rows, []string{"Offered:", d.Offered + " (not in force)"})
	}
	p.table("", append(rows, []string{"Paused:", pause}))
}

func (p *page) objects(inventory []state.Item) {
	if len(inventory) == 0 {
		return
	}
	p.heading("Objects:")
	var kinds []string
	names := map[string][]string{}
	for _, item := range inventory {
		if names[item.Kind] == nil {
			kinds = append(kinds, item.Kind)
		}
		names[item.Kind] = append(names[item.Kind], item.Name)
	}
	for _, kind := range kinds {
		p.line("  ", "%s: %s", kind, text.List(names[kind], listedNames))
	}
}

// section starts a section of objects from the cluster, and reports whether there are any objects to show.
func (p *page) section(title string, count int, err error) bool {
	switch {
	case err != nil:
		p.heading(title + " cannot be read: " + err.Error())
	case count == 0:
		p.heading(title + " none")
	default:
		p.heading(title)
	}
	return err == nil && count > 0
}

func (p *page) pods(d report.Description, now time.Time) {
	if !p.section("Pods:", len(d.Pods), d.PodsErr) {
		return
	}
	rows := [][]string{{"NAME", "READY", "STATUS", "RESTARTS", "AGE", "NODE"}}
	for _, pod := range d.Pods {
		ready, restarts := 0, 0
		for _, c := range pod.Status.ContainerStatuses {
			if restarts += int(c.RestartCount); c.Ready {
				ready++
			}
		}
		rows = append(rows, []string{
			pod.Name, fmt.Sprintf("%d/%d", ready, len(pod.Spec.Containers)), podStatus(pod), strconv.Itoa(restarts),
			duration.HumanDuration(now.Sub(pod.CreationTimestamp.Time)), pod.Spec.NodeName,
		})
	}
	p.table("  ", rows)
}

func podStatus(pod corev1.Pod) string {
	if pod.DeletionTimestamp != nil {
		return "Terminating"
	}
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := c.State.Waiting; waiting != nil && waiting.Reason != "" {
			return waiting.Reason
		}
		if ended := c.State.Terminated; ended != nil && ended.ExitCode != 0 && ended.Reason != "" {
			return ended.Reason
		}
	}
	return cmp.Or(pod.Status.Reason, string(pod.Status.Phase))
}

func (p *page) events(d report.Description, now time.Time) {
	if !p.section("Events:", len(d.Events), d.EventsErr) {
		return
	}
	for _, event := range d.Events[max(len(d.Events)-listedEvents, 0):] {
		about := ""
		if event.InvolvedObject.Name != d.Name {
			about = event.InvolvedObject.Name
		}
		age := duration.HumanDuration(now.Sub(report.LastSeen(event)))
		p.line("  ", "%s ago: %s: %s", age, text.Join(" ", event.Type, event.Reason, about), text.Line(event.Message, 300))
	}
}

// History is a table of a component's revisions, the newest first, followed by the causes of rollbacks, the signers, the approvers and the new rights.
func History(record state.Record, width int) string {
	p := &page{width: width}
	p.history("", record)
	return p.String()
}

func (p *page) history(indent string, record state.Record) {
	rows := [][]string{{"REVISION", "VERSION", "DIGEST", "TIME", "OUTCOME", "SOURCE"}}
	for _, r := range record.History {
		outcome := string(r.Outcome)
		if r.Number == record.InForce {
			outcome += ",InForce"
		}
		rows = append(rows, []string{strconv.Itoa(r.Number), r.Version, desired.ShortDigest(r.Digest), timestamp(r.Time.Time), outcome, cmp.Or(r.Image, r.Source)})
	}
	p.table(indent, rows)
	for _, r := range record.History {
		if r.Cause != "" {
			p.line(indent, "Revision %d was rolled back: %s", r.Number, r.Cause)
		}
		if r.SignedBy != "" {
			p.line(indent, "Revision %d was signed by %s", r.Number, r.SignedBy)
		}
		if r.ApprovedBy != "" {
			p.line(indent, "Revision %d was approved by %s", r.Number, r.ApprovedBy)
		}
		if len(r.NewRights) > 0 {
			p.line(indent, "Revision %d gained rights: %s", r.Number, strings.Join(r.NewRights, "; "))
		}
	}
}

// advice has the user's next step for each reason that needs one. $NAME and $NAMESPACE stand for the CSV's name and namespace.
var advice = map[health.Reason]string{
	health.Drifted:               "see the change with 'psm diff -n $NAMESPACE $NAME'",
	health.Fighting:              "stop the other writer, or leave the field to it with --ignore",
	health.WriteFailed:           "check psm's rights and the cluster's admission webhooks",
	health.ManifestInvalid:       "correct the manifest; 'psm render --strict' checks one",
	health.ManifestClash:         "remove all but one of the manifests",
	health.PrerequisiteMissing:   "install OLM first, or restore the missing object",
	health.ClusterUnreadable:     "check psm's rights and its connection to the API server",
	health.OtherInstance:         "remove the manifest from one of the two instances",
	health.NotInManifests:        "restore the manifest, or remove the operator with 'psm delete -n $NAMESPACE $NAME'",
	health.RolloutHeld:           "remove what holds it, or change the manifests; the rollout then goes on by itself",
	health.RolledBack:            "deliver a fix, or try the same revision again with 'psm retry -n $NAMESPACE $NAME'",
	health.PauseRequested:        "end the pause with 'psm resume -n $NAMESPACE $NAME'",
	health.PauseUnreadable:       "end the pause with 'psm resume -n $NAMESPACE $NAME'",
	health.NotSeenByOLM:          "check that olm-operator runs",
	health.NoOperatorGroup:       "give the namespace exactly one OperatorGroup that the CSV supports",
	health.RequirementsNotMet:    "create what is missing; 'psm resolve' finds the providers of APIs",
	health.ContainerWaiting:      "look at the pod with 'kubectl describe pod -n $NAMESPACE' and 'kubectl logs'",
	health.DeploymentUnavailable: "look at the pod with 'kubectl describe pod -n $NAMESPACE' and 'kubectl logs'",
	health.InstallFailed:         "read OLM's account with 'kubectl describe csv -n $NAMESPACE $NAME'",
	health.APIUnavailable:        "check that the API server can reach the operator's Service",
	health.CRDMissing:            "restore the CRD",
	health.ScaledToZero:          "scale the Deployment up, or stop what scales it down",
	health.RolloutStuck:          "deliver a fix, or go back with 'psm rollback -n $NAMESPACE $NAME'",
	health.InstallNeeded:         "install the providers that 'psm resolve' names",
}

// adviceFor returns the next step for a condition, or "" for a Degraded condition that repeats another condition's reason.
func adviceFor(c metav1.Condition, e report.Entry) string {
	repeats := func(other metav1.Condition) bool { return other.Type != c.Type && other.Reason == c.Reason }
	if c.Type == health.Degraded && slices.ContainsFunc(e.Conditions, repeats) {
		return ""
	}
	return strings.NewReplacer("$NAMESPACE", e.Namespace, "$NAME", e.Name).Replace(advice[health.Reason(c.Reason)])
}
