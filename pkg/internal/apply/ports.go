package apply

import (
	"cmp"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/kube"
)

// replacePorts lets an apply renumber a port that another manager wrote. The server merges ports by number, and would refuse the
// port's name as a duplicate. So psm first becomes the old port's only manager, and the apply then swaps the ports in one write.
func (c *configuration) replacePorts(data []byte, live *unstructured.Unstructured, manager string) error {
	wanted := &unstructured.Unstructured{}
	if err := wanted.UnmarshalJSON(data); err != nil {
		return err
	}
	shipped := kube.Fields[corev1.Service](wanted).Spec.Ports
	result := slices.Clone(shipped)
	var displaced []fieldpath.Path
	for _, port := range kube.Fields[corev1.Service](live).Spec.Ports {
		isSame := func(p corev1.ServicePort) bool {
			return p.Port == port.Port && cmp.Or(p.Protocol, corev1.ProtocolTCP) == port.Protocol
		}
		// A port without a name must be a Service's only port.
		clashes := func(p corev1.ServicePort) bool { return p.Name == port.Name || p.Name == "" || port.Name == "" }
		switch {
		case slices.ContainsFunc(shipped, isSame):
		case slices.ContainsFunc(shipped, clashes):
			key := fieldpath.KeyByFields("port", int64(port.Port), "protocol", string(port.Protocol))
			displaced = append(displaced, fieldpath.MakePathOrDie("spec", "ports", key))
		default:
			result = append(result, port)
		}
	}
	entries, changed, err := drift.Transfer(live.GetManagedFields(), displaced, manager, live.GetAPIVersion())
	if err != nil || !changed {
		return err
	}
	metadata := metav1.ObjectMeta{ResourceVersion: live.GetResourceVersion(), ManagedFields: entries}
	if c.replacement, err = json.Marshal(map[string]any{"metadata": metadata}); err != nil {
		return err
	}
	wanted.SetResourceVersion(live.GetResourceVersion())
	if spec, ok := wanted.Object["spec"].(map[string]any); ok {
		spec["ports"] = result
	}
	c.preview, err = json.Marshal(wanted.Object)
	return err
}
