package source

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/psm-project/psm/pkg/internal/decode"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/text"
)

const mostWarnings, mostErrors = 100, 20

// Result is one reading of the sources.
type Result struct {
	Set *desired.Set
	// Warnings are about the sources that this reading found new or changed.
	Warnings []decode.Warning
}

func (l *Loader) set(s *scan, files map[string]*file, objects desired.ObjectList) *desired.Set {
	sources := desired.Sources{
		Errors: maps.Clone(s.errors), EmptyFolders: s.empty, Unseen: s.unseen,
		WithoutCSV: map[string]bool{}, Pending: map[string]bool{}, Objects: objects,
	}
	revisions := slices.Clone(l.fixed)
	for path, f := range files {
		revisions = append(revisions, f.revisions...)
		if f.err != nil {
			sources.Errors[path] = cmp.Or(sources.Errors[path], f.err.Error())
		} else if f.isEmpty() {
			sources.WithoutCSV[path] = true
		}
	}
	for name := range l.streams {
		if files[name] == nil {
			sources.Pending[name] = true
			if l.gaveUp != nil {
				sources.Errors[name] = l.unfinished(name).Error()
			}
		}
	}
	for _, r := range l.sortedReadings() {
		spec := desired.Spec{
			Key: r.request.id().name, Origin: r.request.source, Source: r.request.Source, Catalog: r.request.Catalog != nil,
			Policy: r.request.Policy, Object: r.request.object,
		}
		fetch := &desired.Fetch{
			Spec: spec, Revision: r.revision, Following: r.following, FaultReason: r.reason,
			Broken: r.broken, Pending: r.isPending, Unreachable: r.unreachable, Refused: r.refused,
		}
		if r.err != nil {
			fetch.Fault = r.request.explain(r.err).Error()
		} else if r.isPending && l.gaveUp != nil {
			fetch.Fault = r.request.explain(l.unfinished(spec.Source)).Error()
		}
		if r.revision != nil {
			revisions = append(revisions, r.revision)
		}
		sources.Fetches = append(sources.Fetches, fetch)
	}
	return desired.NewSet(revisions, sources)
}

func (l *Loader) unfinished(source string) error {
	return fmt.Errorf("%s: was not read to its end: %w", source, l.gaveUp)
}

func (l *Loader) sortedReadings() []*reading {
	return slices.SortedFunc(maps.Values(l.readings), func(a, b *reading) int {
		return compareRequests(a.request, b.request)
	})
}

func (l *Loader) takeWarnings(files map[string]*file) []decode.Warning {
	var warnings []decode.Warning
	var skipped, paths []string
	for path, f := range files {
		if len(f.warnings)+len(f.skipped) > 0 || f.metadata != nil {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	for _, path := range paths {
		f := files[path]
		if f.metadata != nil {
			warnings, f.metadata.warnings = append(warnings, f.metadata.warnings...), nil
		}
		warnings, f.warnings = append(warnings, f.warnings...), nil
		skipped, f.skipped = append(skipped, f.skipped...), nil
	}
	for _, r := range l.sortedReadings() {
		warnings, r.warnings = append(warnings, r.warnings...), nil
	}
	for key, p := range l.images.active {
		if state := p.state.Load(); state != p.reported && state.value != nil && state.err != nil && distrustOf(state.err) == "" {
			warnings, p.reported = append(warnings, decode.Warningf("%s: stays at %s: %v", key.source, state.value.Pinned, state.err)), state
		}
	}
	warnings = decode.FirstWarnings("the manifests", warnings, 10*mostWarnings)
	if len(skipped) > 0 {
		slices.Sort(skipped)
		const advice = "psm enforces only ClusterServiceVersions, Bundles and ManagedOperators; install these some other way: skipped "
		warnings = append(warnings, decode.Warning{Text: text.Line(advice+text.List(slices.Compact(skipped), 20), 1000)})
	}
	return warnings
}
