package state

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/psm-project/psm/pkg/component"
)

// Instance is everything that one instance has stored, except the content of its revisions.
type Instance struct {
	Controller
	Statuses []Status
	Records  []Record
	// HasFormat1 is set while any status is stored in format 1.
	HasFormat1 bool
	// Converted repeats the Records that took values from a format-1 status. Store them before overwriting any status.
	Converted []Record
}

// Read decodes psm's ConfigMaps into sorted instances, and converts format 1. It skips and reports what it cannot decode.
func Read(configMaps []*corev1.ConfigMap) (instances []*Instance, problems []error) {
	old := map[*Instance][]format1Status{}
	for _, cm := range configMaps {
		kind, name := cm.Labels[Label], cm.Labels[component.LabelInstance]
		if kind != kindController && kind != kindStatus && kind != kindRecords {
			continue
		}
		if err := checkFormat(cm); err != nil {
			problems = append(problems, err)
			continue
		}
		at := slices.IndexFunc(instances, func(i *Instance) bool { return i.Namespace == cm.Namespace && i.Instance == name })
		if at < 0 {
			at = len(instances)
			instances = append(instances, &Instance{Controller: Controller{Namespace: cm.Namespace, Instance: name, Stopped: true}})
		}
		problems = append(problems, instances[at].include(cm)...)
		if kind == kindStatus {
			entries, _ := entriesOf[format1Status](cm) // include has reported the damaged entries
			old[instances[at]] = append(old[instances[at]], slices.DeleteFunc(entries, func(s format1Status) bool { return len(s.CSVs) > 0 })...)
		}
	}
	for instance, statuses := range old {
		instance.convertFormat1(statuses)
	}
	slices.SortFunc(instances, func(a, b *Instance) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Instance, b.Instance))
	})
	return instances, problems
}

func (i *Instance) include(cm *corev1.ConfigMap) []error {
	switch cm.Labels[Label] {
	case kindStatus:
		statuses, problems := entriesOf[Status](cm)
		i.Statuses = append(i.Statuses, slices.DeleteFunc(statuses, func(s Status) bool { return len(s.CSVs) == 0 })...)
		return problems
	case kindRecords:
		records, problems := RecordsOf(cm)
		i.Records = append(i.Records, records...)
		return problems
	}
	controller, err := ControllerOf(cm)
	if err != nil {
		return []error{err}
	}
	i.Controller = controller
	return nil
}
