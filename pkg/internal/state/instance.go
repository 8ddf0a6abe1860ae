package state

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/psm-project/psm/pkg/component"
)

// Instance is all that one instance has stored, but for the content of its revisions.
type Instance struct {
	Controller
	Statuses []Status
	Records  []Record
}

// Read decodes psm's ConfigMaps into instances, in order. What cannot be read
// is left out and reported, and costs the rest nothing.
func Read(configMaps []*corev1.ConfigMap) (instances []*Instance, problems []error) {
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
	}
	slices.SortFunc(instances, func(a, b *Instance) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Instance, b.Instance))
	})
	return instances, problems
}

func (i *Instance) include(cm *corev1.ConfigMap) []error {
	switch cm.Labels[Label] {
	case kindStatus:
		statuses, problems := StatusesOf(cm)
		i.Statuses = append(i.Statuses, statuses...)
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
