package desired

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// ObjectOrigin starts the Origin of a spec that is a ManagedOperator in the cluster. The object's name follows.
const ObjectOrigin = "managedoperator/"

// ObjectSpec is what a Spec has if it comes from a ManagedOperator in the cluster.
type ObjectSpec struct {
	UID        types.UID
	Generation int64
	Created    time.Time
	Lifetime   Lifetime
}

// Version identifies one generation of one object. It is empty for nil.
func (o *ObjectSpec) Version() string {
	if o == nil {
		return ""
	}
	return fmt.Sprintf("%s/%d", o.UID, o.Generation)
}

// Lifetime is what psm must know once a ManagedOperator is gone. Records store it.
type Lifetime struct {
	// CRD is the UID of the CRD that the object was created under. Deleting the CRD deletes the object too, and must remove no operator.
	CRD types.UID `json:"crd"`
	// Keep is set for the deletion policy Keep.
	Keep bool `json:"keep,omitempty"`
	// DeletionSeen is set once psm has watched the object being deleted. Only then is Keep sure to be the last policy.
	DeletionSeen bool `json:"deletionSeen,omitempty"`
}

// ObjectList says how far the cluster's ManagedOperators are known. The zero value is for an instance that has read them all, or reads none.
type ObjectList struct {
	// Pending is set until they have been listed once. Fault says why they cannot be listed.
	Pending bool
	Fault   string
	// Keep says for each object whose deletion this process has watched whether its last deletion policy was Keep. A record may have an older policy.
	Keep map[Key]bool
}

func (l ObjectList) incomplete() string {
	if l.Pending {
		return "the list of ManagedOperators" + stillBeingRead
	}
	return l.Fault
}

// holder is the manifest that has an operator.
type holder struct {
	origin    string
	component Key
	isObject  bool
}

// withoutRivals leaves one manifest for each operator that a ManagedOperator and another manifest both want. The manifest that
// installed the operator keeps it. Otherwise a file comes first, and then the oldest object. It also returns a message for each origin involved.
func (s *Set) withoutRivals(known []Known) (*Set, map[string]Rivalry) {
	if s.sources.Objects.incomplete() == "" && !slices.ContainsFunc(s.sources.Fetches, func(f *Fetch) bool { return f.Object != nil }) {
		return s, nil
	}
	holders, rivalries, lost := s.installedHolders(known), map[string]Rivalry{}, map[claimant]holder{}
	for _, c := range s.byPrecedence() {
		own, csvs := c.wants()
		claims := claimsOf(own.component, csvs...)
		at := slices.IndexFunc(claims, func(claim Key) bool {
			other, held := holders[claim]
			return held && other.origin != own.origin && (other.isObject || own.isObject)
		})
		if at < 0 {
			for _, claim := range claims {
				holders[claim] = cmp.Or(holders[claim], own)
			}
			continue
		}
		keeper := holders[claims[at]]
		message := fmt.Sprintf("%s and %s both want the operator %s in %s, and %[1]s keeps it; remove one of the two",
			keeper.origin, own.origin, strings.TrimPrefix(claims[at].Name, componentClaim), own.component.Namespace)
		rivalries[keeper.origin] = cmp.Or(rivalries[keeper.origin], Rivalry{Message: message})
		rivalries[own.origin], lost[c] = Rivalry{Message: message, Lost: true, namespace: own.component.Namespace}, keeper
	}
	if len(lost) == 0 {
		return s, nil
	}
	return s.without(lost, rivalries), rivalries
}

// Rivalry is two manifests that want one operator, as one of the two sees it.
type Rivalry struct {
	Message string
	// Lost is set for the manifest that does not get the operator.
	Lost      bool
	namespace string
}

// componentClaim keeps the names of components apart from the names of CSVs.
const componentClaim = "component "

// claimsOf lists the names that no other manifest may use: the component's, and those of its CSVs without their versions.
func claimsOf(component Key, csvs ...string) []Key {
	claims := []Key{{Namespace: component.Namespace, Name: componentClaim + component.Name}}
	for _, csv := range csvs {
		if csv != "" {
			claims = append(claims, Key{Namespace: component.Namespace, Name: Stem(csv)})
		}
	}
	return claims
}

// installedHolders has the manifests that have installed an operator and are still there, even if they cannot be read now.
func (s *Set) installedHolders(known []Known) map[Key]holder {
	declared := map[holder]bool{}
	for _, f := range s.sources.Fetches {
		declared[holder{origin: f.Origin, component: f.Key}] = true
	}
	holders := map[Key]holder{}
	for _, k := range known {
		isObject := strings.HasPrefix(k.Source, ObjectOrigin) && k.Lifetime != nil
		isDeclared := declared[holder{origin: k.Source, component: k.Key}] || declared[holder{origin: k.Source, component: Key{Namespace: k.Key.Namespace}}] ||
			atOrAbove(s.sources.Errors, k.Source) != "" || (isObject && s.sources.Objects.incomplete() != "") ||
			slices.ContainsFunc(k.CSVs, func(csv string) bool {
				return cmp.Or(s.Get(Key{Namespace: k.Key.Namespace, Name: csv}), &Revision{}).Source == k.Source
			})
		for _, claim := range claimsOf(k.Key, k.CSVs...) {
			if isDeclared && k.Source != "" {
				holders[claim] = holder{k.Source, k.Key, isObject}
			}
		}
	}
	return holders
}

// claimant is a manifest that wants an operator. A lone CSV has no fetch, and a spec has no revision until its bundle has been read.
type claimant struct {
	revision *Revision
	fetch    *Fetch
}

func (c claimant) object() *ObjectSpec { return cmp.Or(c.fetch, &Fetch{}).Object }

func (c claimant) origin() string {
	if c.revision == nil {
		return c.fetch.Origin
	}
	return c.revision.Source
}

// wants returns the claimant as a holder, and the names of the CSVs that it is known to want.
func (c claimant) wants() (_ holder, csvs []string) {
	own, r := holder{origin: c.origin(), isObject: c.object() != nil}, c.revision
	if r == nil {
		own.component = c.fetch.Key
		return own, nil
	}
	own.component = Key{Namespace: r.CSV.Namespace, Name: cmp.Or(r.bundleName(), Stem(r.CSV.Name))}
	return own, []string{r.CSV.Name, r.CSV.Spec.Replaces}
}

func (s *Set) byPrecedence() []claimant {
	claimants := make([]claimant, 0, len(s.given)+len(s.incomplete))
	for _, r := range s.given {
		claimants = append(claimants, claimant{r, s.fetched[r]})
	}
	for _, f := range s.incomplete {
		if f.Revision == nil && f.Key.Name != "" {
			claimants = append(claimants, claimant{fetch: f})
		}
	}
	created := func(c claimant) time.Time { return cmp.Or(c.object(), &ObjectSpec{}).Created }
	slices.SortFunc(claimants, func(a, b claimant) int {
		return cmp.Or(created(a).Compare(created(b)), cmp.Compare(a.origin(), b.origin()))
	})
	return claimants
}

// without drops the manifests that have lost their operator. A spec with a component of its own stays, with the rivalry as its fault.
func (s *Set) without(lost map[claimant]holder, rivalries map[string]Rivalry) *Set {
	sources := s.sources
	sources.Fetches = nil
	for _, f := range s.sources.Fetches {
		switch keeper, hasLost := lost[claimant{f.Revision, f}]; {
		case !hasLost:
			sources.Fetches = append(sources.Fetches, f)
		case f.Key.Name != "" && f.Key != keeper.component:
			sources.Fetches = append(sources.Fetches, &Fetch{Spec: f.Spec, Fault: rivalries[f.Origin].Message})
		}
	}
	return NewSet(slices.DeleteFunc(slices.Clone(s.given), func(r *Revision) bool { return lost[claimant{r, s.fetched[r]}] != holder{} }), sources)
}

// Rivalry returns the zero value unless the manifest at origin and another manifest want one operator.
func (c *Components) Rivalry(origin string) Rivalry { return c.rivalries[origin] }

// Problems adds the manifests that have lost an operator to the Set's problems.
func (c *Components) Problems() []string {
	problems := c.Set.Problems()
	for _, origin := range slices.Sorted(maps.Keys(c.rivalries)) {
		if rivalry := c.rivalries[origin]; rivalry.Lost && !slices.Contains(problems, rivalry.Message) {
			problems = append(problems, rivalry.Message)
		}
	}
	return problems
}

// ProblemsByNamespace groups the Problems by the namespace of their operator. The key is empty for a problem that may concern any namespace.
func (c *Components) ProblemsByNamespace() map[string][]string {
	namespaceOf := map[string]string{}
	for _, f := range c.incomplete {
		if f.Key.Name != "" {
			namespaceOf[f.Fault] = f.Key.Namespace
		}
	}
	for _, rivalry := range c.rivalries {
		if rivalry.Lost {
			namespaceOf[rivalry.Message] = rivalry.namespace
		}
	}
	grouped := map[string][]string{}
	for _, problem := range c.Problems() {
		grouped[namespaceOf[problem]] = append(grouped[namespaceOf[problem]], problem)
	}
	return grouped
}

// completeObjectOffer is for a component that a ManagedOperator declares, or last declared. No file has a say in such a component.
func (c *Components) completeObjectOffer(o *Offer, own *Fetch, known Known) {
	list := c.sources.Objects
	switch {
	case own != nil:
		o.Fault, o.RevertBlocked, o.RemovalBlocked = own.Fault, own.incomplete(), own.incomplete()
		if o.Revision == nil && o.Fault == "" {
			o.Pending = own.incomplete()
		}
	case list.Pending:
		o.Pending = list.incomplete()
	default:
		keep, isSeen := list.Keep[o.Key]
		o.Fault, o.Kept = list.Fault, keep || (!isSeen && known.Lifetime.Keep)
		o.DeletionSeen = isSeen || known.Lifetime.DeletionSeen
		o.RemovalBlocked = c.whyIncomplete(func(f *Fetch) bool { return c.isNew(f) && f.Key.Namespace == o.Key.Namespace && f.pulls(known.Image) })
	}
}
