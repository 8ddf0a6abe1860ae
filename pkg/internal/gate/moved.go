package gate

import (
	"context"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/rollout"
)

var _ = register(gate{stage: stageFacts, check: moved})

// moved holds a first install whose file used to name another namespace, which is more often a typo than a decision.
func moved(_ context.Context, c *Checker, candidate *Candidate) (rollout.Check, error) {
	offer := candidate.Snapshot.Offer
	if offer.MovedFrom == "" || candidate.Snapshot.Facts.Record.Target() != nil {
		return pass()
	}
	if old := c.Store.Records.Get(desired.Key{Namespace: offer.MovedFrom, Name: offer.Key.Name}).Latest; len(old.CSVs) > 0 {
		return refuse("%s used to name the namespace %s, where %s is installed, and psm moves no operator; correct the namespace, or delete that CSV",
			offer.Origin, offer.MovedFrom, old.CSVs[0].Name)
	}
	return pass()
}
