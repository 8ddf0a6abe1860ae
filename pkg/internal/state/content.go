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
	// ContentKey holds a part's bytes in its ConfigMap or Secret.
	ContentKey = "content"
	// partBytes leaves room for metadata within the 1 MiB limit of a ConfigMap or Secret.
	partBytes = 1000 << 10

	labelRecord      = "psm.record"
	labelSlot        = "psm.slot"
	annotationDigest = "psm.digest"
	annotationPart   = "psm.part"
	annotationParts  = "psm.parts"
)

// Part is the piece of a revision's content that one ConfigMap or Secret holds.
type Part struct {
	metav1.ObjectMeta
	Content []byte
}

// RevisionLabels select the stored revisions of an instance.
func RevisionLabels(instance string) map[string]string {
	return map[string]string{Label: kindRevision, component.LabelInstance: instance}
}

// ComponentRevisionLabels select the stored revisions of one component.
func ComponentRevisionLabels(instance string, key types.NamespacedName) map[string]string {
	labels := RevisionLabels(instance)
	labels[labelRecord] = entryKey(key)
	return labels
}

// SlotLabels select the parts of one revision.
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

// Split cuts a revision into parts, in the order to write them. Part 0 comes last, so its presence shows that all parts are stored.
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

// Join assembles a revision from the parts in its slot. It ignores parts that an earlier revision left in the slot.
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
