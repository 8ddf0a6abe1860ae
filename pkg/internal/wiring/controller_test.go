package wiring

import (
	"errors"
	"testing"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/util/cache"
)

func TestARetriedErrorIsLoggedOnce(t *testing.T) {
	lines := 0
	sink := funcr.New(func(string, string) { lines++ }, funcr.Options{}).GetSink()
	log := logr.New(&errorsOnce{LogSink: sink, logged: cache.NewLRUExpireCache(rememberedErrors)})
	for _, message := range []string{"refused", "refused", "timeout", "refused"} {
		log.WithValues("reconcileID", message).Error(errors.New(message), "Reconciler error")
		log.Info("Starting workers")
	}
	assert.Equal(t, 2, lines)
}
