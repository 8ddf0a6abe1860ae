package store

import (
	"cmp"
	"context"
	"fmt"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// Open reads an instance's state once, for a command that runs no controller.
// If a part cannot be decoded, Open returns both the Store and the error.
func Open(ctx context.Context, snapshot *watch.Cache, c *kube.Client, owner desired.Owner) (*Store, error) {
	s := New(snapshot, c, owner, &kube.Activity{}, Listener{
		Components: func(...desired.Key) {}, All: func() {}, Membership: func() {}, Reported: func(desired.Key) {},
	})
	s.Start()
	if state := s.State(); !state.Usable() {
		return nil, fmt.Errorf("read psm's state: %w", cmp.Or(state.Err, ctx.Err()))
	}
	_, problems, err := s.Load(ctx)
	return s, cmp.Or(append(problems, err)...)
}
