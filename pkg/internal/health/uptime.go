package health

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Uptime is what a CSV's Deployments and pods show of a time in which psm may not have watched them. A zero time is unknown.
type Uptime struct {
	// AvailableSince is when the last of the available Deployments became available.
	AvailableSince time.Time
	// Down has the Deployments that are unavailable now.
	Down []Outage
}

// Outage is a Deployment that is unavailable.
type Outage struct {
	// Since is from the Deployment's condition. A crash loop resets that time whenever a pod is briefly ready.
	Since time.Time
	// Crashes has an entry for each pod that is not ready, and has a container that has exited.
	Crashes []Crashes
}

// Crashes describes the exits of a container.
type Crashes struct {
	// First estimates when the container first exited. LastRun is how long the container ran before its last exit.
	First   time.Time
	LastRun time.Duration
}

// UptimeOf skips a Deployment that does not exist.
func UptimeOf(workloads []Workload) (u Uptime) {
	for _, w := range workloads {
		switch d := w.Deployment; {
		case d == nil:
		case !d.Available:
			outage := Outage{Since: d.UnavailableSince}
			for _, pod := range w.Pods {
				if !pod.Crashes.First.IsZero() {
					outage.Crashes = append(outage.Crashes, pod.Crashes)
				}
			}
			u.Down = append(u.Down, outage)
		case d.AvailableSince.After(u.AvailableSince):
			u.AvailableSince = d.AvailableSince
		}
	}
	return u
}

// FailedWithin reports whether a Deployment that is down now began to fail less than a period after a time.
func (u Uptime) FailedWithin(start time.Time, period time.Duration) bool {
	end := start.Add(period)
	for _, outage := range u.Down {
		if !outage.Since.IsZero() && outage.Since.Before(end) {
			return true
		}
		for _, crashes := range outage.Crashes {
			if crashes.LastRun < period && crashes.First.Before(end) {
				return true
			}
		}
	}
	return false
}

// crashesOf counts back from a container's last exit, because the kubelet keeps no earlier exit.
// The kubelet restarts a container at once, and then after 10 s, doubling up to 5 minutes. A real restart
// takes a little longer, so the estimate errs towards a later time, which spares the release a rollback.
func crashesOf(c corev1.ContainerStatus) Crashes {
	const firstDelay, longestDelay = 10 * time.Second, 5 * time.Minute
	last, earlierExits := c.State.Terminated, c.RestartCount
	if last == nil {
		last = c.LastTerminationState.Terminated
	}
	if c.State.Running != nil {
		earlierExits-- // the last restart has not ended in an exit yet
	}
	if last == nil || last.StartedAt.IsZero() || last.FinishedAt.IsZero() {
		return Crashes{}
	}
	crashes := Crashes{First: last.FinishedAt.Time, LastRun: last.FinishedAt.Sub(last.StartedAt.Time)}
	var delay time.Duration
	for ; earlierExits > 0 && delay < longestDelay; earlierExits-- {
		crashes.First, delay = crashes.First.Add(-delay-crashes.LastRun), max(2*delay, firstDelay)
	}
	crashes.First = crashes.First.Add(-time.Duration(max(earlierExits, 0)) * (longestDelay + crashes.LastRun))
	return crashes
}
