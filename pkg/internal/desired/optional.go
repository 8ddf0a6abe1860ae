package desired

import "slices"

// IsOptional reports whether an object's API may be absent from a cluster.
func IsOptional(object Ref) bool {
	return slices.ContainsFunc(Kinds, func(kind Kind) bool { return kind.Optional && kind.GroupKind == object.GroupVersionKind().GroupKind() })
}
