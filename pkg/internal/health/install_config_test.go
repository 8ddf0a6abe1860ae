package health

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/psm-project/psm/test/fixture"
)

func TestMovingASubscriptionsConfigIntoTheCSVLeavesNothingToInstall(t *testing.T) {
	level := fixture.WithEnv("LEVEL", "debug")
	plain, configured, changed := fixture.New(), fixture.New(level), fixture.New(level, fixture.WithImage("other"))
	last := BeforeChange(nil, WithConfig(WantedBy(plain), configured))[WantedBy(plain)[0].Name]

	assert.False(t, WithConfig(WantedBy(configured), configured)[0].changedSince(last), "the Subscription exists")
	assert.False(t, WantedBy(configured)[0].changedSince(last), "the Subscription is gone")
	assert.True(t, WithConfig(WantedBy(changed), changed)[0].changedSince(last), "the image has changed too")
}
