package decode

import (
	"fmt"
	"regexp"
	"slices"
)

// Warning is something that was corrected, dropped or found wanting in a source that can still be used.
type Warning struct {
	Text string
	// Cosmetic is set if the operator runs as its author meant all the same.
	Cosmetic bool
}

func (w Warning) String() string { return w.Text }

// Warningf returns a warning that is not cosmetic.
func Warningf(format string, args ...any) Warning { return Warning{Text: fmt.Sprintf(format, args...)} }

// Texts returns the text of each warning.
func Texts(warnings []Warning) []string {
	var texts []string
	for _, w := range warnings {
		texts = append(texts, w.Text)
	}
	return texts
}

// FirstWarnings returns at most limit warnings about a source, and one that counts the rest. Cosmetic warnings are left out first.
func FirstWarnings(source string, warnings []Warning, limit int) []Warning {
	if len(warnings) <= limit {
		return warnings
	}
	sorted := slices.Concat(
		slices.DeleteFunc(slices.Clone(warnings), func(w Warning) bool { return w.Cosmetic }),
		slices.DeleteFunc(slices.Clone(warnings), func(w Warning) bool { return !w.Cosmetic }))
	rest := Warning{Text: fmt.Sprintf("%s: %d more warnings are not listed", source, len(sorted)-limit), Cosmetic: sorted[limit].Cosmetic}
	return append(sorted[:limit:limit], rest)
}

var (
	// descriptiveField matches the fields of a CSV that only a console or a catalog shows.
	descriptiveField = regexp.MustCompile(`^spec\.(description|displayName|icon|keywords|links|maintainers|maturity|provider|` +
		`(customresourcedefinitions|apiservicedefinitions)\.(owned|required)\[\d+]\.` +
		`(description|displayName|resources|specDescriptors|statusDescriptors|actionDescriptors))($|[.\[])`)
	// crdEntry matches an entry of which OLM needs only the name, version and kind. Each of these has its own warning when it is missing.
	crdEntry = regexp.MustCompile(`^spec\.customresourcedefinitions\.(owned|required)\[\d+]$`)
)
