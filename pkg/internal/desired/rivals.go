package desired

import "reflect"

func (c *Components) indexObjects() map[Ref][]Key {
	index := map[Ref][]Key{}
	for _, key := range c.Keys() {
		if revision := c.byKey[key].Newest(); revision != nil {
			for _, object := range revision.Objects() {
				index[object.Unversioned()] = append(index[object.Unversioned()], key)
			}
		}
	}
	return index
}

// Rivals lists, in order, the other components whose manifests want an object with other content. Labels and annotations do not count.
func (c *Components) Rivals(component Key, object *Object) (rivals []Key) {
	for _, key := range c.wantedBy()[object.Unversioned()] {
		if other := c.byKey[key].Newest().Object(object.Ref); key != component && other.Digest != object.Digest && !sameContent(object, other) {
			rivals = append(rivals, key)
		}
	}
	return rivals
}

func sameContent(a, b *Object) bool {
	first, firstErr := a.Manifest()
	second, secondErr := b.Manifest()
	delete(first.Object, "metadata")
	delete(second.Object, "metadata")
	return firstErr == nil && secondErr == nil && reflect.DeepEqual(first.Object, second.Object)
}
