package channel

import (
	"errors"
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // psm's image has no files but the binary and the CAs

	"github.com/robfig/cron/v3"

	api "github.com/psm-project/psm/pkg/api/v1alpha1"
)

// Window is a recurring time in which an upgrade may start.
type Window struct {
	schedule cron.Schedule
	length   time.Duration
	zone     *time.Location
}

// ParseWindow checks a window as a spec has it.
func ParseWindow(written api.Window) (w Window, err error) {
	if w.length, err = time.ParseDuration(written.Duration); err != nil || w.length < time.Minute {
		return w, fmt.Errorf("the duration is %.40q; write a minute or more, such as 4h", written.Duration)
	}
	if w.zone, err = time.LoadLocation(written.TimeZone); err != nil || w.zone == time.Local {
		return w, fmt.Errorf("the timeZone is %.40q; write a name such as Europe/Berlin or UTC", written.TimeZone)
	}
	if strings.Contains(written.Schedule, "=") { // the library also panics on some of these
		return w, errors.New("the schedule names a zone; move the zone to timeZone")
	}
	if w.schedule, err = cron.NewParser(cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow).Parse(written.Schedule); err != nil {
		return w, fmt.Errorf(`the schedule %.40q cannot be read: %.100w; write cron's five fields, such as "0 2 * * 6", where Sunday is 0`,
			written.Schedule, err)
	}
	if w.schedule.Next(time.Unix(0, 0).UTC()).IsZero() {
		return w, fmt.Errorf("the schedule %.40q names a day that never comes; correct the day or the month", written.Schedule)
	}
	return w, nil
}

// NextOpening returns when the first of the windows opens. It returns zero if one is open now, or if there are none.
func NextOpening(windows []api.Window, now time.Time) (opening time.Time, _ error) {
	for _, written := range windows {
		w, err := ParseWindow(written)
		if err != nil {
			return time.Time{}, err
		}
		start := w.schedule.Next(now.Add(-w.length).In(w.zone))
		switch {
		case start.IsZero():
			return time.Time{}, fmt.Errorf("the schedule %.40q has no start in the next five years", written.Schedule)
		case !start.After(now):
			return time.Time{}, nil
		case opening.IsZero() || start.Before(opening):
			opening = start
		}
	}
	return opening, nil
}
