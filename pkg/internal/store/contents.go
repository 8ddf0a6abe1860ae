package store

import (
	"context"
	"maps"
	"sync"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/state"
)

// Contents returns the content of revisions from the manifests, from memory or from the cluster, in this order.
type Contents struct {
	revisions *Revisions

	mu sync.Mutex
	// inUse has each component's revisions by digest. saved has the digest that was last handed to SaveLater.
	inUse map[desired.Key]map[string]*desired.Revision
	saved map[desired.Key]string
}

func newContents(revisions *Revisions) *Contents {
	return &Contents{revisions: revisions, inUse: map[desired.Key]map[string]*desired.Revision{}, saved: map[desired.Key]string{}}
}

// Cached sends no request. It returns nil if entry is nil, or its content is only in the cluster.
func (c *Contents) Cached(offer desired.Offer, entry *state.Revision) *desired.Revision {
	if entry == nil {
		return nil
	}
	if manifest := offer.Manifest(entry.CSV); manifest != nil && manifest.Digest() == entry.Digest {
		return manifest
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.inUse[offer.Key][entry.Digest]
}

// Load keeps the content in memory, where it outlasts a change of the manifests. It returns nil if entry is nil.
func (c *Contents) Load(ctx context.Context, offer desired.Offer, entry *state.Revision) (revision *desired.Revision, err error) {
	if revision = c.Cached(offer, entry); revision == nil && entry != nil {
		revision, err = c.revisions.Load(ctx, offer.Key, *entry)
	}
	if revision == nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inUse[offer.Key] == nil {
		c.inUse[offer.Key] = map[string]*desired.Revision{}
	}
	c.inUse[offer.Key][entry.Digest] = revision
	return revision, nil
}

// Keep has the revision in force stored in the background, unless that has been done.
func (c *Contents) Keep(key desired.Key, entry state.Revision, revision *desired.Revision) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.saved[key] != entry.Digest {
		c.saved[key] = entry.Digest
		c.revisions.SaveLater(key, entry, revision)
	}
}

// Release drops a component's contents from memory, but for the one with a digest. Without a digest, nothing is remembered.
func (c *Contents) Release(key desired.Key, except string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.inUse[key], func(digest string, _ *desired.Revision) bool { return digest != except })
	if except == "" {
		delete(c.inUse, key)
		delete(c.saved, key)
	}
}
