package state

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/text"
)

// annotationUnstored is on the Lease while its holder cannot store the status. The value starts
// with the holder's name, so that the annotation means nothing once another replica has the Lease.
const annotationUnstored = "psm.status-error"

// SetUnstored notes on a Lease why its holder cannot store the status. A nil cause removes the note.
func SetUnstored(lease *metav1.ObjectMeta, holder string, cause error) {
	if cause == nil {
		delete(lease.Annotations, annotationUnstored)
		return
	}
	metav1.SetMetaDataAnnotation(lease, annotationUnstored, holder+": "+text.Line(cause.Error(), MaxMessage))
}

// UnstoredOf returns the cause that a holder has noted on a Lease, or "".
func UnstoredOf(lease metav1.Object, holder string) string {
	if cause, found := strings.CutPrefix(lease.GetAnnotations()[annotationUnstored], holder+": "); found {
		return cause
	}
	return ""
}
