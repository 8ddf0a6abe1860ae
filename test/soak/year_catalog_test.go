package soak

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	api "github.com/psm-project/psm/pkg/api/v1alpha1"
	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

// policy is what a ManagedOperator's spec allows.
type policy struct {
	approval api.Approval
	minAge   time.Duration
	// hasRange keeps the operator from the last quarter of its releases.
	hasRange bool
}

const minAge = 4 * time.Second

// policies go to the operators in turn.
var policies = []policy{
	{hasRange: true}, {approval: api.ApprovalManual}, {approval: api.ApprovalNewRights}, {minAge: minAge}, {},
	{approval: api.ApprovalNewRights, minAge: minAge}, {approval: api.ApprovalManual, hasRange: true}, {approval: api.ApprovalManual, minAge: minAge},
	{approval: api.ApprovalNewRights, hasRange: true}, {},
}

// trait is what sets a release apart from the release before.
type trait int

const (
	neverReady trait = iota
	unsigned
	gainsRights
	// dropsField lacks one field of the CRD. The next release has the field again.
	dropsField
	addsField
	signedByTag
	// onlyReplaces has no skipRange, so only the release before leads to it.
	onlyReplaces
	plain
)

// traits has each trait as often as it is to occur.
var traits = []trait{neverReady, unsigned, gainsRights, dropsField, addsField, signedByTag, onlyReplaces, onlyReplaces, plain, plain}

// catalogRelease is the version 1.NUMBER.0 of a product.
type catalogRelease struct {
	number int
	trait  trait
	// rights counts the operator's rules, of which each release has those of the release before.
	rights int
	// fields are those of the CRD's spec, besides size.
	fields      []string
	converts    bool
	publishedAt time.Time
	// approved is set before a user asks for the approval, and tried once the release has had a CSV.
	approved, tried bool
}

func (r *catalogRelease) version() string { return fmt.Sprintf("1.%d.0", r.number) }

func (r *catalogRelease) follows(from *catalogRelease) bool {
	return r.number == from.number+1 || (r.number > from.number && r.trait != onlyReplaces)
}

// product is an operator with its releases, and with what the test knows of it without asking psm.
type product struct {
	name string
	// World has the operator's namespace.
	*harness.World
	policy
	releases []*catalogRelease
	// published counts the releases in the catalog, and allowed those within the spec's range.
	published, allowed int
	// served has the releases that have had a ready pod.
	served []*catalogRelease
	// removed is set while the test itself has the operator gone, and unnoticed until psm can be expected to know.
	removed, unnoticed bool
}

// newProduct plans an operator's releases. Every third operator gains a conversion webhook on the way.
func newProduct(random *rand.Rand, index, count int, lastTrait trait) *product {
	p := &product{name: fmt.Sprint("op", index), policy: policies[index%len(policies)], allowed: count}
	if p.hasRange {
		p.allowed = count * 3 / 4
	}
	fields, rights, convertsFrom := []string{"colour"}, 0, 1+random.IntN(max(count/2, 1))
	for number := range count {
		r := &catalogRelease{number: number, trait: traits[random.IntN(len(traits))], converts: index%3 == 0 && number >= convertsFrom}
		switch number {
		case 0:
			r.trait = plain
		case p.allowed - 1:
			r.trait = lastTrait
		}
		switch r.trait {
		case gainsRights:
			rights++
		case addsField:
			fields = append(fields, fmt.Sprint("since", number))
		default:
		}
		r.rights, r.fields = rights, slices.Clone(fields)
		if r.trait == dropsField { // the first field is always in use, and the last often is not
			at := random.IntN(2) * (len(fields) - 1)
			r.fields = slices.Delete(r.fields, at, at+1)
		}
		p.releases = append(p.releases, r)
	}
	return p
}

// release finds the release that a version, a CSV's name or an image names. It returns nil for "".
func (p *product) release(text string) *catalogRelease {
	parts := strings.Split(text, ".")
	number, err := strconv.Atoi(parts[max(len(parts)-2, 0)])
	if err != nil {
		return nil
	}
	return p.releases[number]
}

func (p *product) needsApproval(from, to *catalogRelease) bool {
	return p.approval == api.ApprovalManual || (p.approval == api.ApprovalNewRights && to.rights > from.rights) || !to.follows(from)
}

func (p *product) bundle(r *catalogRelease) *fixture.Bundle {
	options := []fixture.BundleOption{fixture.WithVersion(r.version())}
	if r.converts {
		options = append(options, fixture.WithConversion())
	}
	if r.trait == neverReady {
		options = append(options, fixture.WithCSV(fixture.WithImage("registry.example/missing:"+r.version())))
	}
	bundle := fixture.NewBundle(p.name, append(options, fixture.WithSpecFields(r.fields...))...)
	granted := &bundle.CSV.Spec.InstallStrategy.StrategySpec.ClusterPermissions[0]
	for i := range r.rights {
		granted.Rules = append(granted.Rules, rbacv1.PolicyRule{
			APIGroups: []string{"example.com"}, Resources: []string{fmt.Sprint("kind", i)}, Verbs: []string{"get"},
		})
	}
	return bundle
}

// publish adds releases until the catalog has so many. A signed catalog vouches for what it names by digest, so unsigned releases go by tag.
func (p *product) publish(publisher *fixture.Publisher, count int) {
	for ; p.published < count; p.published++ {
		r := p.releases[p.published]
		entry := publisher.Add(p.bundle(r))
		if r.publishedAt = time.Now(); r.trait != onlyReplaces {
			entry.SkipRange = "<" + r.version()
		}
		if r.trait == signedByTag {
			publisher.Sign(entry.Image)
		}
		if repository, _, _ := strings.Cut(entry.Image, "@"); r.trait == signedByTag || r.trait == unsigned {
			entry.Image = repository + ":" + r.version()
		}
	}
}
