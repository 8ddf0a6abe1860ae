package desired

import (
	"cmp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

const objectA, objectB = ObjectOrigin + "a", ObjectOrigin + "b"

// withObject adds a ManagedOperator that was created at a second of the test's own clock.
func withObject(name string, created int64, options ...fetchOption) input {
	return withDocument(name, ObjectOrigin+name, append(options, func(f *Fetch) { f.Object = &ObjectSpec{Created: time.Unix(created, 0)} })...)
}

func withList(list ObjectList) input { return func(in *inputs) { in.sources.Objects = list } }

// givingOperator has a spec's bundle hold an operator with another name than the spec's.
func givingOperator(operator string) fetchOption {
	return func(f *Fetch) {
		f.Revision = bundled(f.Key.Name, manifest(operator+".v1", deploying(operator)))
		f.Revision.Source, f.Revision.CSV.Namespace = f.Origin, f.Key.Namespace
	}
}

func ofObject(k *Known) { k.Lifetime = &Lifetime{CRD: "crd"} }
func kept(k *Known)     { k.Lifetime.Keep = true }

func running(operator string) func(*Known) {
	return func(k *Known) { k.CSVs = []string{operator + ".v1"} }
}

func gathered(given ...input) *Components {
	var in inputs
	for _, add := range given {
		add(&in)
	}
	return Gather(NewSet(in.revisions, in.sources), in.known)
}

func TestOneManifestKeepsAnOperatorThatSeveralWant(t *testing.T) {
	w, lone := givingOperator("w"), manifest("w.v1").Source
	for name, tc := range map[string]struct {
		given         []input
		keeper, loser string
		// unread is set if the keeper has no revision yet.
		unread bool
	}{
		"the older object":              {given: []input{withObject("a", 2, w), withObject("b", 1, w)}, keeper: objectB, loser: objectA},
		"the first name, of two as old": {given: []input{withObject("b", 1, w), withObject("a", 1, w)}, keeper: objectA, loser: objectB},
		"the newer object, which installed it": {
			given: []input{withObject("a", 2, w), withObject("b", 1, w), withRecord("a", objectA, ofObject, running("w"))}, keeper: objectA, loser: objectB,
		},
		"a Bundle document":               {given: []input{withObject("a", 1, w), withDocument("b", "b.yaml", w)}, keeper: "b.yaml", loser: objectA},
		"a Bundle document with its name": {given: []input{withObject("a", 1, w), withDocument("a", "a.yaml", giving("a"))}, keeper: "a.yaml", loser: objectA},
		"a lone CSV":                      {given: []input{withObject("a", 1, w), withLone("w.v1")}, keeper: lone, loser: objectA},
		"the object that installed it before a file came": {
			given: []input{withObject("a", 1, w), withDocument("b", "b.yaml", w), withRecord("a", objectA, ofObject, running("w"))}, keeper: objectA, loser: "b.yaml",
		},
		"the holder, still being pulled after a restart": {
			given:  []input{withObject("a", 2, pending), withObject("b", 1, w), withRecord("a", objectA, ofObject, running("w"))},
			keeper: objectA, loser: objectB, unread: true,
		},
		"the holder, before the objects are listed": {
			given:  []input{withList(ObjectList{Pending: true}), withDocument("b", "b.yaml", w), withRecord("a", objectA, ofObject, running("w"))},
			keeper: objectA, loser: "b.yaml", unread: true,
		},
		"the holder, whose file is broken": {
			given: []input{withObject("a", 1, w), withBrokenFile("b.yaml"), withRecord("b", "b.yaml", running("w"))}, keeper: "b.yaml", loser: objectA, unread: true,
		},
		"a Bundle document, against an object of its name that cannot be pulled": {
			given: []input{withObject("a", 1, failed), withDocument("a", "a.yaml", w)}, keeper: "a.yaml", loser: objectA,
		},
		"a lone CSV, against an object of its name that is being pulled": {
			given: []input{withObject("w", 1, pending), withLone("w.v1")}, keeper: lone, loser: ObjectOrigin + "w",
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := gathered(tc.given...)
			message := c.Rivalry(tc.loser).Message
			assert.Contains(t, message, tc.keeper+" and "+tc.loser+" both want")
			namespace := c.Keys()[0].Namespace
			assert.Equal(t, Rivalry{Message: message, Lost: true, namespace: namespace}, c.Rivalry(tc.loser))
			assert.Equal(t, Rivalry{Message: message}, c.Rivalry(tc.keeper))
			assert.Contains(t, c.ProblemsByNamespace()[namespace], message)
			var offered []string
			for _, key := range c.Keys() {
				if offer := c.Offer(Known{Key: key}); offer.Revision != nil {
					offered = append(offered, offer.Origin)
					assert.Empty(t, offer.Fault+offer.Clash)
					assert.Equal(t, tc.keeper, cmp.Or(offer.Spec, &Spec{Origin: tc.keeper}).Origin)
				}
			}
			if tc.unread {
				assert.Empty(t, offered)
			} else {
				assert.Equal(t, []string{tc.keeper}, offered)
			}
		})
	}
}

func TestManifestsThatAreNoRivals(t *testing.T) {
	w := givingOperator("w")
	for name, tc := range map[string]struct {
		given  []input
		origin string
	}{
		"another operator":                  {[]input{withObject("a", 2, w), withObject("b", 1, giving("b"))}, objectA},
		"another namespace":                 {[]input{withObject("a", 2, w), withObject("b", 1, elsewhere, w)}, objectA},
		"a move from a file to an object":   {[]input{withObject("a", 1, w), withRecord("a", "a.yaml", running("w"))}, objectA},
		"a move from an object to a file":   {[]input{withDocument("a", "a.yaml", w), withRecord("a", objectA, ofObject, running("w"))}, "a.yaml"},
		"a holder whose object was deleted": {[]input{withObject("a", 2, w), withRecord("b", objectB, ofObject, running("w"))}, objectA},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Empty(t, gathered(tc.given...).Problems())
			offer := offerOf(tc.given...)
			assert.NotNil(t, offer.Revision)
			assert.Equal(t, tc.origin, offer.Origin)
		})
	}
}

func TestALoserKeepsTheOperatorThatItInstalled(t *testing.T) {
	w := givingOperator("w")
	rivals := []input{withObject("a", 1, w), withObject("b", 2, w), withRecord("b", objectB, ofObject, running("w"))}
	assert.Contains(t, offerOf(rivals...).Clash, "both want the operator w in ns")

	offer := offerOf(append(rivals, withRecord("a", objectA, ofObject))...)
	assert.True(t, offer.Wanted())
	assert.Nil(t, offer.Revision)
	assert.Empty(t, offer.Clash, "a clash would stop the repairs")
	assert.Contains(t, offer.Fault, objectB+" keeps it")
	assert.NotEmpty(t, offer.RemovalBlocked)
}

func TestADeletionCountsAsSeenOnlyIfAWatchHasShownIt(t *testing.T) {
	record := withRecord("a", objectA, ofObject)
	assert.False(t, offerOf(record).DeletionSeen)
	assert.True(t, offerOf(record, withList(ObjectList{Keep: map[Key]bool{inNS("a"): false}})).DeletionSeen)
	assert.True(t, offerOf(withRecord("a", objectA, ofObject, func(k *Known) { k.Lifetime.DeletionSeen = true })).DeletionSeen, "before a restart")
}

func TestOfferOfAnObject(t *testing.T) {
	const listing, pulling = "the list of ManagedOperators is still being read", objectA + " is still being read"
	type want struct {
		fault, pending, removalBlocked string
		kept                           bool
	}
	record, ofFile, other := withRecord("a", objectA, ofObject), withRecord("a", "a.yaml"), withDocument("z", "z.yaml", giving("z"))
	lastPolicy := func(key Key, keep bool) input { return withList(ObjectList{Keep: map[Key]bool{key: keep}}) }
	for name, tc := range map[string]struct {
		given []input
		want  want
	}{
		"the list is pending":             {[]input{record, withList(ObjectList{Pending: true})}, want{pending: listing}},
		"the list fails":                  {[]input{record, withList(ObjectList{Fault: "forbidden"})}, want{fault: "forbidden"}},
		"the image is being pulled":       {[]input{record, withObject("a", 1, pending)}, want{pending: pulling, removalBlocked: pulling}},
		"the image cannot be pulled":      {[]input{record, withObject("a", 1, failed)}, want{fault: "no such tag", removalBlocked: objectA + " cannot be read"}},
		"a broken file has no say":        {[]input{record, withObject("a", 1, giving("a")), withBrokenFile("z.yaml")}, want{}},
		"the last object is deleted":      {[]input{record}, want{}},
		"deleted beside a broken file":    {[]input{record, withBrokenFile("z.yaml")}, want{}},
		"deleted with Keep in the record": {[]input{withRecord("a", objectA, ofObject, kept)}, want{kept: true}},
		"deleted right after Keep":        {[]input{record, lastPolicy(inNS("a"), true)}, want{kept: true}},
		"deleted right after Delete":      {[]input{withRecord("a", objectA, ofObject, kept), lastPolicy(inNS("a"), false)}, want{}},
		"Keep in another namespace":       {[]input{record, lastPolicy(Key{Namespace: "other", Name: "a"}, true)}, want{}},
		"it may have been renamed": {
			[]input{record, withObject("b", 1, pending, from("oci://r.example/a:2"))}, want{removalBlocked: objectB + " is still being read"},
		},
		"a file is gone while the list is pending": {[]input{ofFile, other, withList(ObjectList{Pending: true})}, want{removalBlocked: listing}},
		"a file is gone while the list fails":      {[]input{ofFile, other, withList(ObjectList{Fault: "forbidden"})}, want{removalBlocked: "forbidden"}},
	} {
		t.Run(name, func(t *testing.T) {
			offer := offerOf(tc.given...)
			assert.Equal(t, tc.want, want{offer.Fault, offer.Pending, offer.RemovalBlocked, offer.Kept})
		})
	}
}
