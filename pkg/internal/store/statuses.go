package store

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// Report is a status with what only this process knows. A slice or map in it is replaced, never changed, so a copy is safe to read.
type Report struct {
	state.Status
	// Assessed is set once the conditions come from this process alone.
	Assessed                 bool
	RepairCount, WriteErrors int
	// Rival is the writer that psm is backing off from.
	Rival string
}

// Statuses holds the latest reports. The Publisher stores them.
type Statuses struct {
	// Changed is the Publisher's source.
	Changed watch.Source[struct{}]

	configMaps *configMaps
	reported   func(desired.Key)

	mu          sync.RWMutex
	byComponent map[desired.Key][]Report
	// awaited has the components that this process has yet to judge. It is nil until they are known.
	awaited map[desired.Key]bool
	// unencoded has the statuses that entries lacks, and nil for one that it should no longer have.
	unencoded map[desired.Key]*state.Status
	// reporters has the component that each status is from.
	reporters map[desired.Key]desired.Key

	// publishing guards the rest.
	publishing sync.Mutex
	entries    [state.Shards]map[string]string
	// agreed has each shard's ConfigMap for as long as it is known to equal its entries.
	agreed [state.Shards]*corev1.ConfigMap
}

func newStatuses(configMaps *configMaps, reported func(desired.Key)) *Statuses {
	s := &Statuses{
		configMaps: configMaps, reported: reported,
		byComponent: map[desired.Key][]Report{}, unencoded: map[desired.Key]*state.Status{}, reporters: map[desired.Key]desired.Key{},
	}
	for shard := range s.entries {
		s.entries[shard] = map[string]string{}
	}
	return s
}

func (s *Statuses) restore(statuses []state.Status) {
	for _, status := range statuses {
		s.Set(status.ComponentKey(), append(slices.Clone(s.Of(status.ComponentKey())), Report{Status: status}))
	}
}

// Of returns a component's reports.
func (s *Statuses) Of(component desired.Key) []Report {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.byComponent[component]
}

// OfCSV returns the report under a CSV's name, whichever component it is from.
func (s *Statuses) OfCSV(csv desired.Key) (Report, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, report := range s.byComponent[s.reporters[csv]] {
		if report.Name == csv.Name {
			return report, true
		}
	}
	return Report{}, false
}

// Components lists those that have a report.
func (s *Statuses) Components() []desired.Key {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Keys(s.byComponent))
}

// All returns every report, by namespace and name.
func (s *Statuses) All() []Report {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var all []Report
	for component, reports := range s.byComponent {
		for _, report := range reports {
			if s.reporters[report.Key()] == component {
				all = append(all, report)
			}
		}
	}
	slices.SortFunc(all, func(a, b Report) int { return desired.CompareKeys(a.Key(), b.Key()) })
	return all
}

// Set replaces a component's reports, and takes ownership of them.
func (s *Statuses) Set(component desired.Key, reports []Report) {
	if s.replace(component, reports) {
		s.Changed.Add(struct{}{})
		s.reported(component)
	}
}

func (s *Statuses) replace(component desired.Key, reports []Report) (changed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	previous := s.byComponent[component]
	if s.awaited[component] && !slices.ContainsFunc(reports, func(r Report) bool { return !r.Assessed }) {
		delete(s.awaited, component)
	} else if reflect.DeepEqual(previous, reports) {
		return false
	}
	for _, old := range previous {
		if s.reporters[old.Key()] == component {
			delete(s.reporters, old.Key())
			s.unencoded[old.Key()] = nil
		}
	}
	for i, report := range reports {
		s.reporters[report.Key()] = component
		if len(report.Conditions) > 0 {
			s.unencoded[report.Key()] = &reports[i].Status
		}
	}
	s.byComponent[component] = reports
	if len(reports) == 0 {
		delete(s.byComponent, component)
	}
	return true
}

// Await names the components that must have been judged for Complete to hold.
func (s *Statuses) Await(components []desired.Key) {
	s.mu.Lock()
	s.awaited = map[desired.Key]bool{}
	for _, key := range components {
		if reports := s.byComponent[key]; len(reports) == 0 || slices.ContainsFunc(reports, func(r Report) bool { return !r.Assessed }) {
			s.awaited[key] = true
		}
	}
	s.mu.Unlock()
	s.Changed.Add(struct{}{})
}

// Complete reports whether this process has judged every component. An older condition says nothing of a new release.
func (s *Statuses) Complete() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.awaited != nil && len(s.awaited) == 0
}

// publish writes the shards that differ from the reports, whichever of the two has changed.
func (s *Statuses) publish(ctx context.Context) (wrote bool, err error) {
	s.publishing.Lock()
	defer s.publishing.Unlock()
	err = s.encode()
	// The second round removes what the first had to keep, or finds it outdated.
	for round := 0; round == 0 || (round == 1 && wrote); round++ {
		for shard := range s.entries {
			written, writeErr := s.publishShard(ctx, shard, round == 1)
			wrote, err = wrote || written, cmp.Or(err, writeErr)
		}
	}
	return wrote, err
}

func (s *Statuses) publishShard(ctx context.Context, shard int, outdated bool) (wrote bool, _ error) {
	live, entries := s.liveShard(shard), s.entries[shard]
	if (live == nil && len(entries) == 0) || (live != nil && live == s.agreed[shard]) {
		return false, nil
	}
	cm := state.NewStatusShard(s.configMaps.owner, shard)
	maps.Copy(cm.Data, entries)
	if agrees(live, cm) {
		s.agreed[shard] = live
		return false, nil
	}
	if s.keepLastStatuses(cm, live, shard, outdated); agrees(live, cm) {
		return false, nil
	}
	return true, s.configMaps.put(ctx, cm, live)
}

func (s *Statuses) liveShard(shard int) *corev1.ConfigMap {
	return s.configMaps.get(state.StatusName(s.configMaps.owner.Instance, shard))
}

// keepLastStatuses leaves a component's old status in cm until another shard has its new one.
// A status moves with its CSV's name, and a component that had none would escape every wait and command.
func (s *Statuses) keepLastStatuses(cm, live *corev1.ConfigMap, shard int, outdated bool) {
	if live == nil {
		return
	}
	removed := &corev1.ConfigMap{Data: maps.Clone(live.Data)}
	maps.DeleteFunc(removed.Data, func(key, _ string) bool { return key != state.FormatKey && cm.Data[key] != "" })
	statuses, _ := state.StatusesOf(removed) // a damaged entry is not worth keeping
	for _, status := range statuses {
		reports := s.Of(status.ComponentKey())
		if len(reports) > 0 && !slices.ContainsFunc(reports, func(r Report) bool {
			holder := s.liveShard(state.ShardOf(r.Key()))
			return state.ShardOf(r.Key()) == shard || (holder != nil && holder.Data[r.EntryKey()] != "")
		}) {
			cm.Data[status.EntryKey()] = live.Data[status.EntryKey()]
			if outdated {
				_, cm.Data[status.EntryKey()], _ = unknown(status).Entry() // it has just been decoded
			}
		}
	}
}

// unknown keeps a status whose successor cannot be stored from vouching for a version that may be gone.
func unknown(status state.Status) *state.Status {
	for _, conditionType := range []string{health.InSync, health.Available, health.Progressing, health.Degraded} {
		meta.SetStatusCondition(&status.Conditions, metav1.Condition{
			Type: conditionType, Status: metav1.ConditionUnknown, Reason: string(health.WriteFailed),
			Message: "psm cannot store the component's current status; see its log",
		})
	}
	return &status
}

func agrees(live, wanted *corev1.ConfigMap) bool {
	return live != nil && hasLabels(live, wanted.Labels) && maps.Equal(live.Data, wanted.Data)
}

func hasLabels(cm *corev1.ConfigMap, wanted labels.Set) bool {
	return labels.SelectorFromValidatedSet(wanted).Matches(labels.Set(cm.Labels))
}

func (s *Statuses) encode() (err error) {
	s.mu.Lock()
	unencoded := s.unencoded
	s.unencoded = map[desired.Key]*state.Status{}
	s.mu.Unlock()
	for csv, status := range unencoded {
		shard := state.ShardOf(csv)
		key, value, encodeErr := cmp.Or(status, &state.Status{Namespace: csv.Namespace, Name: csv.Name}).Entry()
		s.entries[shard][key], s.agreed[shard], err = value, nil, cmp.Or(err, encodeErr)
		if status == nil || encodeErr != nil {
			delete(s.entries[shard], key)
		}
	}
	return err
}
