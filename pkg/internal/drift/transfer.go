package drift

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// Transfer returns managed fields in which a manager alone has applied the values at paths, so that the manager's next apply can remove them.
func Transfer(entries []metav1.ManagedFieldsEntry, paths []fieldpath.Path, manager, apiVersion string) (_ []metav1.ManagedFieldsEntry, changed bool, _ error) {
	if len(paths) == 0 {
		return entries, false, nil
	}
	isOwn := func(e metav1.ManagedFieldsEntry) bool {
		return e.Manager == manager && e.Operation == metav1.ManagedFieldsOperationApply
	}
	entries = slices.Clone(entries)
	if !slices.ContainsFunc(entries, isOwn) {
		entries = append(entries, metav1.ManagedFieldsEntry{
			Manager: manager, Operation: metav1.ManagedFieldsOperationApply, APIVersion: apiVersion, FieldsType: "FieldsV1",
		})
	}
	moved := fieldpath.NewSet(paths...)
	for i, entry := range entries {
		before := &fieldpath.Set{}
		if entry.FieldsV1 != nil {
			before = parseFields(entry.FieldsV1.GetRawBytes())
		}
		after := before.RecursiveDifference(moved)
		if isOwn(entry) {
			after = before.Union(moved)
		}
		if after.Size() == before.Size() {
			continue
		}
		data, err := after.ToJSON()
		if err != nil {
			return nil, false, err
		}
		entries[i].FieldsV1, changed = metav1.NewFieldsV1(string(data)), true
	}
	return entries, changed, nil
}
