package drift

import (
	"slices"
	"time"
)

const (
	immediateRepairs = 15
	fightWindow      = time.Minute
	firstDelay       = time.Second
	longestDelay     = 30 * time.Second
)

// Fights slows repeated repairs of one component, so that two controllers that disagree do not roll its pods nonstop.
// The zero value is ready.
type Fights struct{ rivals map[string]*rival }

type rival struct {
	// repairs has the times of the immediate repairs within fightWindow.
	repairs []time.Time
	last    time.Time
	// delay is zero until the immediate repairs are used up.
	delay time.Duration
}

// Wait returns how long to delay a repair of these writers' changes. It is zero unless all of them are fighting psm.
func (f *Fights) Wait(writers []string, now time.Time) time.Duration {
	f.forget(now)
	wait := longestDelay
	for _, writer := range writers {
		r := f.rivals[writer]
		if r == nil {
			return 0
		}
		if r.delay == 0 && len(r.repairs) >= immediateRepairs {
			r.delay = firstDelay
		}
		wait = min(wait, r.last.Add(r.delay).Sub(now))
	}
	return max(wait, 0)
}

// Repaired records a repair of these writers' changes.
func (f *Fights) Repaired(writers []string, now time.Time) {
	if f.rivals == nil {
		f.rivals = map[string]*rival{}
	}
	for _, writer := range writers {
		if f.rivals[writer] == nil {
			f.rivals[writer] = &rival{}
		}
		r := f.rivals[writer]
		r.last = now
		if r.delay == 0 {
			r.repairs = append(r.repairs, now)
		}
		r.delay = min(2*r.delay, longestDelay)
	}
}

// Rival returns the writer that psm is backing off from, if any, and when the fight ends if it stays quiet.
func (f *Fights) Rival(now time.Time) (first string, end time.Time) {
	f.forget(now)
	for writer, r := range f.rivals {
		if r.delay > 0 && (first == "" || writer < first) {
			first, end = writer, r.last.Add(fightWindow)
		}
	}
	return first, end
}

func (f *Fights) forget(now time.Time) {
	old := func(at time.Time) bool { return now.Sub(at) >= fightWindow }
	for writer, r := range f.rivals {
		r.repairs = slices.DeleteFunc(r.repairs, old)
		if old(r.last) {
			delete(f.rivals, writer)
		}
	}
}
