package drift

import (
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// Applied returns the fields that a manager owns by a server-side apply, as the server encodes them, or nil.
func Applied(entries []metav1.ManagedFieldsEntry, manager string) []byte {
	for _, entry := range entries {
		if entry.Manager == manager && entry.Operation == metav1.ManagedFieldsOperationApply && entry.FieldsV1 != nil {
			return entry.FieldsV1.GetRawBytes()
		}
	}
	return nil
}

// AppliedAt returns when a manager's server-side apply last changed an object, or the zero time.
func AppliedAt(entries []metav1.ManagedFieldsEntry, manager string) time.Time {
	for _, entry := range entries {
		if entry.Manager == manager && entry.Operation == metav1.ManagedFieldsOperationApply && entry.Time != nil {
			return entry.Time.Time
		}
	}
	return time.Time{}
}

// Lost reports the fields that a manager once applied and no longer owns.
// A manager loses a field when someone else changes or removes it, so metadata alone shows the drift.
func Lost(applied []byte, entries []metav1.ManagedFieldsEntry, manager string) *Report {
	report, rivals := &Report{}, ownersOf(without(entries, manager))
	parseFields(applied).Difference(parseFields(Applied(entries, manager))).Leaves().Iterate(func(lost fieldpath.Path) {
		writer, at := rivals.writerOf(lost)
		report.Changes = append(report.Changes, Change{Path: pathOf(lost).String(), Writer: writer, Time: at})
	})
	return report
}

func pathOf(fields fieldpath.Path) path {
	var p path
	for _, element := range fields {
		if element.FieldName != nil {
			p = append(p, step{name: *element.FieldName})
		} else {
			p = append(p, step{name: strings.Trim(element.String(), "[]"), inList: true})
		}
	}
	return p
}

// CompareObjects reports how a live object differs from the result of manager's apply. It hides a Secret's values.
func CompareObjects(live, after *unstructured.Unstructured, manager string) *Report {
	report := newReport(ContentOf(live), ContentOf(after), without(live.GetManagedFields(), manager))
	if isSecret(live) {
		report.Before, report.After = hideValues(report.Before, report.After, "live"), hideValues(report.After, report.Before, "desired")
	}
	return report
}

// ContentOf leaves out an object's identity, status and bookkeeping. It shares the object's values.
func ContentOf(u *unstructured.Unstructured) Document {
	document, metadata := Document(maps.Clone(u.Object)), object{}
	for _, part := range []string{"labels", "annotations", "ownerReferences"} {
		if value, found, _ := unstructured.NestedFieldNoCopy(u.Object, "metadata", part); found {
			metadata[part] = value
		}
	}
	for _, key := range []string{"apiVersion", "kind", "status"} {
		delete(document, key)
	}
	document["metadata"] = metadata
	return document
}

// Shown is ContentOf with a Secret's values hidden.
func Shown(u *unstructured.Unstructured) Document {
	if isSecret(u) {
		return hideValues(ContentOf(u), ContentOf(u), "")
	}
	return ContentOf(u)
}

func isSecret(u *unstructured.Unstructured) bool {
	return u.GetAPIVersion() == "v1" && u.GetKind() == "Secret"
}

// hideValues keeps a Secret's keys, and shows which of them differ from other's.
func hideValues(secret, other Document, side string) Document {
	data, _ := secret["data"].(object)
	otherData, _ := other["data"].(object)
	result, hidden := maps.Clone(secret), object{}
	for key, value := range data {
		hidden[key] = "(hidden)"
		if otherData[key] != value {
			hidden[key] = "(hidden " + side + " value)"
		}
	}
	if len(hidden) > 0 {
		result["data"] = hidden
	}
	// kubectl keeps the whole Secret in an annotation.
	if metadata, _ := secret["metadata"].(object); metadata["annotations"] != nil {
		annotations, _ := metadata["annotations"].(object)
		metadata, annotations = maps.Clone(metadata), maps.Clone(annotations)
		delete(annotations, "kubectl.kubernetes.io/last-applied-configuration")
		metadata["annotations"], result["metadata"] = annotations, metadata
	}
	return result
}

func without(entries []metav1.ManagedFieldsEntry, manager string) []metav1.ManagedFieldsEntry {
	return slices.DeleteFunc(slices.Clone(entries), func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == manager })
}
