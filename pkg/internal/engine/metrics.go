package engine

import (
	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/health"
)

// metrics reads each component's series from the board when it is scraped, so they vanish with the component.
type metrics struct {
	board         *board
	deletions     *prometheus.CounterVec
	droppedEvents prometheus.Counter

	repairs, writeErrors, condition, enforced, fight *prometheus.Desc
}

func newMetrics(b *board) *metrics {
	perComponent := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc(name, help, append([]string{"namespace", "name"}, labels...), nil)
	}
	return &metrics{
		board: b,
		deletions: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "psm_deletions_total", Help: "Retired CSVs and collected objects that psm has deleted.",
		}, []string{"kind"}),
		droppedEvents: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "psm_events_dropped_total", Help: "Events that psm could not store.",
		}),
		repairs:     perComponent("psm_repairs_total", "Changes to a CSV, deletions included, that psm has undone."),
		writeErrors: perComponent("psm_write_errors_total", "Writes of a CSV that failed for a reason other than a conflict."),
		condition:   perComponent("psm_component_condition", "A component's condition: 1 for True, 0 for False, -1 for Unknown.", "condition"),
		enforced:    perComponent("psm_component_enforced", "0 for a CSV that is replaced, has lost its manifest or is another instance's; else 1."),
		fight:       perComponent("psm_component_fight", "1 while psm is backing off from the named field manager; else absent.", "rival"),
	}
}

// Describe is part of prometheus.Collector.
func (m *metrics) Describe(out chan<- *prometheus.Desc) {
	m.deletions.Describe(out)
	m.droppedEvents.Describe(out)
	for _, desc := range []*prometheus.Desc{m.repairs, m.writeErrors, m.condition, m.enforced, m.fight} {
		out <- desc
	}
}

var statusValues = map[metav1.ConditionStatus]float64{metav1.ConditionTrue: 1, metav1.ConditionFalse: 0, metav1.ConditionUnknown: -1}

// Collect is part of prometheus.Collector.
func (m *metrics) Collect(out chan<- prometheus.Metric) {
	m.deletions.Collect(out)
	m.droppedEvents.Collect(out)
	for _, c := range m.board.all() {
		send := func(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) {
			// A label that Prometheus cannot take costs only its own series.
			if metric, err := prometheus.NewConstMetric(desc, kind, value, append([]string{c.record.Namespace, c.record.Name}, labels...)...); err == nil {
				out <- metric
			}
		}
		send(m.repairs, prometheus.CounterValue, float64(c.repairs))
		send(m.writeErrors, prometheus.CounterValue, float64(c.writeErrors))
		enforced := 0.0
		if health.Enforces(c.record) {
			enforced = 1
		}
		send(m.enforced, prometheus.GaugeValue, enforced)
		for _, condition := range c.record.Conditions {
			send(m.condition, prometheus.GaugeValue, statusValues[condition.Status], condition.Type)
		}
		if c.finding.rival != "" {
			send(m.fight, prometheus.GaugeValue, 1, c.finding.rival)
		}
	}
}
