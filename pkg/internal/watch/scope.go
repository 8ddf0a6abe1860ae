package watch

import (
	"maps"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// mostNarrowWatches is the number of namespaces above which one watch of the whole cluster is tried.
// Up to there, a few watches cost less than hearing of everybody else's objects.
const mostNarrowWatches = 4

// Use sets the namespaces to follow. It starts the watches that they need, and stops the others.
func (m *Informer[T]) Use(namespaces ...string) {
	m.using.Lock()
	defer m.using.Unlock()
	for {
		fresh := m.rescope(namespaces)
		if !m.cache.snapshot {
			for _, s := range fresh {
				go m.follow(s)
			}
			return
		}
		refused := false
		for _, s := range fresh {
			refused = m.refusesSharing(s, m.relist(s.ctx, s))
		}
		if !refused {
			return
		}
	}
}

// rescope returns the streams to start.
func (m *Informer[T]) rescope(namespaces []string) (fresh []*stream) {
	m.mu.Lock()
	defer m.mu.Unlock()
	previous := m.wanted
	m.wanted = map[string]bool{}
	grown := false
	for _, namespace := range namespaces {
		m.wanted[namespace], grown = true, grown || !previous[namespace]
	}
	scopes := m.wanted
	if !m.sharingRefused && (len(m.wanted) > mostNarrowWatches || (m.kind.OwnObjects && len(m.wanted) > 0)) {
		scopes = map[string]bool{"": true}
	}
	for scope, s := range m.streams {
		// A shared watch has dropped the objects of the namespaces that it now takes in.
		if !scopes[scope] || (scope == "" && grown && !m.kind.OwnObjects) {
			s.stop()
			delete(m.streams, scope)
		}
	}
	for scope := range scopes {
		if m.streams[scope] == nil {
			m.streams[scope] = newStream(m.cache, m.kind.Name, scope, m.kind.Optional)
			fresh = append(fresh, m.streams[scope])
		}
	}
	m.dropUnwanted()
	return fresh
}

func (m *Informer[T]) dropUnwanted() {
	maps.DeleteFunc(m.listed, func(namespace string, _ bool) bool { return !m.wanted[namespace] })
	if shared := m.streams[""]; shared != nil && m.kind.OwnObjects && shared.position() != "" {
		maps.Copy(m.listed, m.wanted)
	}
	for namespace, items := range m.items {
		if m.holds(namespace) {
			continue
		}
		for name := range items {
			m.store(client.ObjectKey{Namespace: namespace, Name: name}, item[T]{})
		}
	}
}

// holds reports whether the objects of a namespace are kept. It needs the lock.
func (m *Informer[T]) holds(namespace string) bool {
	return m.wanted[namespace] || (m.kind.OwnObjects && m.streams[""] != nil)
}

// namespacesOf lists the wanted namespaces that a stream follows.
func (m *Informer[T]) namespacesOf(s *stream) []string {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if s.scope != "" {
		return []string{s.scope}
	}
	return slices.Collect(maps.Keys(m.wanted))
}

// narrow goes back to a watch in each namespace, for a psm that has rights only there.
func (m *Informer[T]) narrow(shared *stream) {
	m.using.Lock()
	defer m.using.Unlock()
	m.cache.log().Info("Watching each namespace by itself, for lack of the right to watch the whole cluster", "kind", m.kind.Name)
	for _, s := range m.rescope(m.namespacesOf(shared)) {
		go m.follow(s)
	}
}
