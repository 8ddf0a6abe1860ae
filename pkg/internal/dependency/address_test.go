package dependency_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/psm-project/psm/pkg/internal/catalog/catalogtest"
)

func TestTheCommandCatalogFindsACatalogSource(t *testing.T) {
	s := newScene(t)
	createCatalog(s.World, "ready", catalogtest.Serve(t, cache, catalogtest.Bundle{Name: "cache.v2.0.0", Channel: "stable"}).Address, 0)
	createCatalog(s.World, "starting", "", 0)
	source := "catalogsource://" + s.Namespace
	assert.Contains(t, s.Run("catalog", source+"/ready", "cache", "--from", "1.0.0").Stdout, "2.0.0    cache.v2.0.0  cache.v1.0.0")
	assert.Contains(t, s.Run("catalog", source+"/starting").Stderr, "has not given it an address yet")
	assert.Contains(t, s.Run("catalog", source+"/absent").Stderr, "there is no CatalogSource")
}
