package source

import (
	"context"
	"maps"
	"path/filepath"
	"runtime/debug"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/psm-project/psm/pkg/internal/bundle"
)

const (
	// holdStill is how long files must be unchanged before psm reads them, so that no half-written file is read.
	holdStill = time.Second
	// Polling covers file systems that send no notifications. idleFactor limits it to a thousandth of a core.
	idleFactor             = 1000
	shortestIdle, mostIdle = time.Second, 2 * time.Minute
	// A scan waits briefly after a notification, to gather a burst. burstFactor limits a busy folder to a twentieth of a core.
	burstFactor                 = 20
	shortestBurst, mostBurst    = 50 * time.Millisecond, 500 * time.Millisecond
	restPerRequest, longestRest = time.Millisecond, 200 * time.Millisecond
)

// Watch follows the sources until ctx ends, and calls changed with each new reading. It also does the pulls that Load left pending.
func (l *Loader) Watch(ctx context.Context, changed func(Result)) {
	if len(l.paths)+len(l.requests)+len(l.streams) == 0 && l.objects.Load() == nil {
		return
	}
	if l.loaded == nil {
		changed(l.Load())
	}
	notifier := newNotifier()
	defer notifier.close()
	notifier.watch(l.loaded.places)
	l.startTasks(ctx)

	// The first poll covers what changed before the watches began.
	timer, isIdle := time.NewTimer(mostBurst), false
	defer timer.Stop()
	pollSoon := func() {
		if isIdle {
			isIdle = false
			timer.Reset(min(max(burstFactor*l.scanCost, shortestBurst), mostBurst))
		}
	}
	for {
		select {
		case <-ctx.Done():
			return
		case event := <-notifier.events:
			if l.seen.places.isAffectedBy(event) {
				pollSoon()
			}
		case <-notifier.errors: // notifications were lost
			pollSoon()
		case <-l.taskDone.Changed():
			changed(l.load(l.loaded))
			l.startTasks(ctx)
			l.releaseMemory()
			// Each load goes through all requests, so the next load gathers the pulls and objects that arrive meanwhile.
			select {
			case <-time.After(min(time.Duration(len(l.readings))*restPerRequest, longestRest)):
			case <-ctx.Done():
			}
		case <-timer.C:
			if result, isNew := l.Poll(); isNew {
				changed(result)
				l.startTasks(ctx)
			}
			l.releaseMemory()
			hasNewWatches := notifier.watch(l.seen.places)
			isIdle = l.seen == l.loaded
			timer.Reset(holdStill)
			if isIdle && !hasNewWatches {
				timer.Reset(min(max(idleFactor*l.scanCost, shortestIdle), mostIdle))
			}
		}
	}
}

// releaseMemory returns the memory of parsing, about twenty times the input, which an idle process would keep for minutes.
func (l *Loader) releaseMemory() {
	const worthwhile = 256 << 10
	if l.parsedBytes >= worthwhile {
		l.parsedBytes = 0
		debug.FreeOSMemory()
	}
}

// isAffectedBy ignores writes to other files, such as a log beside the manifests.
func (p *places) isAffectedBy(event fsnotify.Event) bool {
	if p.entries[event.Name] || p.folders[event.Name] {
		return true
	}
	return p.folders[filepath.Dir(event.Name)] && (event.Op != fsnotify.Write || bundle.HasManifestExtension(event.Name))
}

// notifier delivers file system notifications. If the system has none, its channels are nil and only polling works.
type notifier struct {
	watcher *fsnotify.Watcher
	events  <-chan fsnotify.Event
	errors  <-chan error
}

func newNotifier() *notifier {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return &notifier{}
	}
	return &notifier{watcher: watcher, events: watcher.Events, errors: watcher.Errors}
}

// watch watches exactly the given places. It reports whether a watch is new, and so may have missed a change since the scan.
func (n *notifier) watch(p *places) bool {
	if n.watcher == nil {
		return false
	}
	wanted, kept := maps.Clone(p.folders), 0
	for entry := range p.entries {
		wanted[filepath.Dir(entry)] = true
	}
	for _, folder := range n.watcher.WatchList() {
		if wanted[folder] {
			kept++
		} else {
			_ = n.watcher.Remove(folder) // it fails for a folder that is gone
		}
		delete(wanted, folder)
	}
	for folder := range wanted {
		// Polling covers a folder that is missing, forbidden, or past the system's limit of watches.
		_ = n.watcher.Add(folder)
	}
	// Two names of one folder share a watch, so a successful Add does not show that the watch is new.
	return len(n.watcher.WatchList()) > kept
}

func (n *notifier) close() {
	if n.watcher != nil {
		_ = n.watcher.Close()
	}
}
