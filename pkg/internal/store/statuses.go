package store

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// maxStatusBytes keeps a component with very many CSVs from filling the shard that it shares with other components.
const maxStatusBytes = 128 << 10

// Statuses holds each component's latest status. The Publisher stores them.
type Statuses struct {
	// Changed is the Publisher's source.
	Changed watch.Source[struct{}]

	configMaps *configMaps
	reported   func(desired.Key)

	mu          sync.RWMutex
	byComponent map[desired.Key]state.Status
	// byCSV has the components whose status lists a CSV. There are two while the CSV moves to another component.
	byCSV map[desired.Key][]desired.Key
	// awaited has the components that this process has yet to assess. It is nil until Await is called.
	awaited map[desired.Key]bool
	// unencoded has the components whose status has changed since entries was updated.
	unencoded map[desired.Key]bool

	// publishing guards the fields below.
	publishing sync.Mutex
	entries    [state.Shards]map[string]string
	// upToDate has each shard's ConfigMap for as long as the ConfigMap is known to equal entries.
	upToDate [state.Shards]*corev1.ConfigMap
	// converting is set until every status that was read in format 1 is stored in format 2.
	converting bool
}

func newStatuses(configMaps *configMaps, reported func(desired.Key)) *Statuses {
	s := &Statuses{
		configMaps: configMaps, reported: reported,
		byComponent: map[desired.Key]state.Status{}, byCSV: map[desired.Key][]desired.Key{}, unencoded: map[desired.Key]bool{},
	}
	for shard := range s.entries {
		s.entries[shard] = map[string]string{}
	}
	return s
}

func (s *Statuses) restore(instance *state.Instance) {
	s.publishing.Lock()
	defer s.publishing.Unlock()
	s.converting = instance.HasFormat1
	for _, status := range instance.Statuses {
		s.Set(status)
	}
}

// Of returns a component's status, with only the key set if there is none. Its slices and maps are read-only.
func (s *Statuses) Of(component desired.Key) state.Status {
	s.mu.RLock()
	defer s.mu.RUnlock()
	status := s.byComponent[component]
	status.Namespace, status.Name = component.Namespace, component.Name
	return status
}

// OfCSV returns the row of a CSV, whichever component the CSV belongs to.
func (s *Statuses) OfCSV(csv desired.Key) (state.Row, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var statuses []state.Status
	for _, component := range s.byCSV[csv] {
		status := s.byComponent[component]
		status.CSVs = []state.CSVStatus{*status.CSV(csv.Name)}
		statuses = append(statuses, status)
	}
	if len(statuses) == 0 {
		return state.Row{}, false
	}
	return rowsOf(statuses)[0], true
}

// Components lists the components that have a status.
func (s *Statuses) Components() []desired.Key {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Keys(s.byComponent))
}

// All returns one row for each CSV, sorted by namespace and name.
func (s *Statuses) All() []state.Row {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return rowsOf(slices.Collect(maps.Values(s.byComponent)))
}

// rowsOf returns one row for each CSV, sorted. If two components list a CSV, the component that enforces the CSV wins.
func rowsOf(statuses []state.Status) []state.Row {
	var rows []state.Row
	for _, status := range statuses {
		rows = append(rows, status.Rows()...)
	}
	slices.SortFunc(rows, func(a, b state.Row) int {
		return cmp.Or(desired.CompareKeys(a.Key(), b.Key()), enforcedFirst(a, b), cmp.Compare(a.Component, b.Component))
	})
	return slices.CompactFunc(rows, func(a, b state.Row) bool { return a.Key() == b.Key() })
}

func enforcedFirst(a, b state.Row) int {
	switch {
	case health.Enforces(a) == health.Enforces(b):
		return 0
	case health.Enforces(a):
		return -1
	}
	return 1
}

// Set replaces a component's status, or removes it if it has no CSVs. The caller must not change the status afterwards.
func (s *Statuses) Set(status state.Status) {
	if s.replace(status) {
		s.Changed.Add(struct{}{})
		s.reported(status.Key())
	}
}

func (s *Statuses) replace(status state.Status) (changed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	component := status.Key()
	if len(status.CSVs) == 0 {
		status = state.Status{}
	}
	previous := s.byComponent[component]
	if s.awaited[component] && (status.Assessed || len(status.CSVs) == 0) {
		delete(s.awaited, component)
	} else if reflect.DeepEqual(previous, status) {
		return false
	}
	for _, row := range previous.Rows() {
		csv := row.Key()
		if s.byCSV[csv] = slices.DeleteFunc(s.byCSV[csv], func(key desired.Key) bool { return key == component }); len(s.byCSV[csv]) == 0 {
			delete(s.byCSV, csv)
		}
	}
	for _, row := range status.Rows() {
		s.byCSV[row.Key()] = append(s.byCSV[row.Key()], component)
	}
	s.byComponent[component], s.unencoded[component] = status, true
	if len(status.CSVs) == 0 {
		delete(s.byComponent, component)
	}
	return true
}

// Await sets the components that Complete waits for.
func (s *Statuses) Await(components []desired.Key) {
	s.mu.Lock()
	s.awaited = map[desired.Key]bool{}
	for _, key := range components {
		if !s.byComponent[key].Assessed {
			s.awaited[key] = true
		}
	}
	s.mu.Unlock()
	s.Changed.Add(struct{}{})
}

// Complete reports whether this process has assessed every component. A restored condition may describe an earlier release.
func (s *Statuses) Complete() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.awaited != nil && len(s.awaited) == 0
}

// publish writes every shard that differs from the statuses in memory.
func (s *Statuses) publish(ctx context.Context) (wrote bool, err error) {
	s.publishing.Lock()
	defer s.publishing.Unlock()
	err = s.encode()
	for {
		for shard := range s.entries {
			written, writeErr := s.publishShard(ctx, shard)
			wrote, err = wrote || written, cmp.Or(err, writeErr)
		}
		if err != nil || !s.converting {
			return wrote, err
		}
		s.converting = false // a second round removes the format-1 entries
	}
}

func (s *Statuses) publishShard(ctx context.Context, shard int) (wrote bool, _ error) {
	live, entries := s.configMaps.get(state.StatusName(s.configMaps.owner.Instance, shard)), s.entries[shard]
	if (len(entries) == 0 && (live == nil || s.converting)) || (live != nil && live == s.upToDate[shard]) {
		return false, nil
	}
	cm := state.NewStatusShard(s.configMaps.owner, shard)
	if live != nil && s.converting {
		// Conversion moves a status to another shard. Keep the old entries until every shard is written, or a crash would lose a status.
		for key, value := range live.Data {
			cm.Data[key] = cmp.Or(cm.Data[key], value)
		}
	}
	maps.Copy(cm.Data, entries)
	if !matches(live, cm) {
		return true, s.configMaps.put(ctx, cm, live)
	}
	if !s.converting {
		s.upToDate[shard] = live
	}
	return false, nil
}

func matches(live, wanted *corev1.ConfigMap) bool {
	return live != nil && hasLabels(live, wanted.Labels) && maps.Equal(live.Data, wanted.Data)
}

func hasLabels(cm *corev1.ConfigMap, wanted labels.Set) bool {
	return labels.SelectorFromValidatedSet(wanted).Matches(labels.Set(cm.Labels))
}

func (s *Statuses) encode() (err error) {
	s.mu.Lock()
	unencoded := s.unencoded
	s.unencoded = map[desired.Key]bool{}
	s.mu.Unlock()
	for component := range unencoded {
		shard, status := state.ShardOf(component), s.Of(component)
		status.CSVs = storedCSVs(status)
		key, value, encodeErr := status.Entry()
		s.entries[shard][key], s.upToDate[shard], err = value, nil, cmp.Or(err, encodeErr)
		if len(status.CSVs) == 0 || encodeErr != nil {
			delete(s.entries[shard], key)
		}
	}
	return err
}

// storedCSVs returns the CSVs that have conditions, as many as fit into maxStatusBytes, the enforced CSVs first.
func storedCSVs(status state.Status) (csvs []state.CSVStatus) {
	size := 0
	for _, row := range slices.SortedStableFunc(slices.Values(status.Rows()), enforcedFirst) {
		if len(row.Conditions) == 0 {
			continue
		}
		encoded, _ := json.Marshal(row.CSVStatus) // Entry reports the error
		if size += len(encoded); size > maxStatusBytes && len(csvs) > 0 {
			break
		}
		csvs = append(csvs, row.CSVStatus)
	}
	return csvs
}
