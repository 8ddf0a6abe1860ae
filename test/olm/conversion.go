package olm

import "slices"

func (n *Namespace) armConversion(csv *CSV) {
	n.ArmedCRDs = slices.Compact(slices.Sorted(slices.Values(slices.Concat(n.ArmedCRDs, csv.ConversionCRDs))))
}

func (n *Namespace) lacksConversion(csv *CSV) bool {
	return slices.ContainsFunc(csv.ConversionCRDs, func(crd string) bool { return !slices.Contains(n.ArmedCRDs, crd) })
}

// ResetConversion is what OLM does once a CSV is gone. It returns the CRDs whose conversion becomes None.
//
// OLM spares them only if another CSV replaces the deleted CSV. It does not ask whether that successor, or a predecessor, has the webhook.
func (n *Namespace) ResetConversion(deleted *CSV) []string {
	if n.successor(deleted) != nil {
		return nil
	}
	n.ArmedCRDs = slices.DeleteFunc(n.ArmedCRDs, func(crd string) bool { return slices.Contains(deleted.ConversionCRDs, crd) })
	return deleted.ConversionCRDs
}
