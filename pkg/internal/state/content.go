package state

import (
	"fmt"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/desired"
)

const (
	// ContentKey has a part's bytes in its ConfigMap or Secret.
	ContentKey = "content"
	// partBytes leaves room for the metadata within the 1 MiB of either.
	partBytes = 1000 << 10

	labelRecord      = "psm.record"
	labelSlot        = "psm.slot"
	annotationDigest = "psm.digest"
	annotationPart   = "psm.part"
	annotationParts  = "psm.parts"
)

// Part is one ConfigMap's or Secret's share of a revision's content.
type Part struct {
	metav1.ObjectMeta
	Content []byte
}

// RevisionLabels select the stored revisions of an instance.
func RevisionLabels(instance string) map[string]string {
	return map[string]string{Label: kindRevision, component.LabelInstance: instance}
}

// ComponentRevisionLabels select those of one component.
func ComponentRevisionLabels(instance string, key types.NamespacedName) map[string]string {
	labels := RevisionLabels(instance)
	labels[labelRecord] = entryKey(key)
	return labels
}

// SlotLabels select the parts of one.
func SlotLabels(instance string, key types.NamespacedName, slot int) map[string]string {
	labels := ComponentRevisionLabels(instance, key)
	labels[labelSlot] = strconv.Itoa(slot)
	return labels
}

// PartName is the name of a ConfigMap or Secret with content.
func PartName(instance string, key types.NamespacedName, slot, part int) string {
	return fmt.Sprintf("psm-%s.revision-%s-%d-%d", instance, entryKey(key), slot, part)
}

// DigestOfPart returns the digest of the revision that a part belongs to.
func DigestOfPart(part metav1.Object) string { return part.GetAnnotations()[annotationDigest] }

// Split returns the stored form of a revision, with the first part last: once that is written, all are.
func Split(owner desired.Owner, key types.NamespacedName, slot int, revision *desired.Revision) ([]Part, error) {
	packed, err := revision.Pack()
	if err != nil {
		return nil, err
	}
	chunks := slices.Collect(slices.Chunk(packed, partBytes))
	var parts []Part
	for i, chunk := range slices.Backward(chunks) {
		parts = append(parts, Part{Content: chunk, ObjectMeta: metav1.ObjectMeta{
			Namespace: owner.Namespace, Name: PartName(owner.Instance, key, slot, i), Labels: SlotLabels(owner.Instance, key, slot),
			Annotations: map[string]string{
				annotationDigest: revision.Digest(), annotationPart: strconv.Itoa(i), annotationParts: strconv.Itoa(len(chunks)),
			},
		}})
	}
	return parts, nil
}

// Join reads a revision from the parts in its slot, among which may be some of an earlier one.
func Join(parts []Part, digest string) (*desired.Revision, error) {
	var packed []byte
	for i, count := 0, 1; i < count; i++ {
		part := find(parts, func(p Part) bool {
			return DigestOfPart(&p) == digest && p.Annotations[annotationPart] == strconv.Itoa(i)
		})
		if part == nil {
			return nil, fmt.Errorf("revision %s is not stored", digest)
		}
		count, _ = strconv.Atoi(part.Annotations[annotationParts])
		packed = append(packed, part.Content...)
	}
	revision, err := desired.Unpack(packed)
	if err != nil {
		return nil, fmt.Errorf("stored revision %s is damaged: %w", digest, err)
	}
	return revision, nil
}
