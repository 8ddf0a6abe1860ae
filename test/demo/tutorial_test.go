package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

// TestMain also serves as the tutorial's command publish, which runs the program that started the playground.
func TestMain(m *testing.M) {
	if slices.Contains(os.Args, "-publish") {
		main()
		return
	}
	m.Run()
	harness.RemoveBinary()
}

// step is a command of the tutorial, with the output that the page shows.
type step struct{ command, output string }

// stepsOf takes each block marked sh as a command whose output the page does not show, and each line of a console block that starts with $.
func stepsOf(page string) (steps []step) {
	for _, block := range regexp.MustCompile("(?s)```(sh|console)\n(.*?)```").FindAllStringSubmatch(page, -1) {
		if block[1] == "sh" {
			steps = append(steps, step{strings.TrimSpace(block[2]), "...\n"})
			continue
		}
		for _, exchange := range strings.Split("\n"+block[2], "\n$ ")[1:] {
			command, output, _ := strings.Cut(exchange, "\n")
			steps = append(steps, step{command, output})
		}
	}
	return steps
}

// varying matches what differs between two runs: a time, an age at the end of a line, a port and a digest.
var varying = regexp.MustCompile(`(?m)\d{4}-\d\d-\d\dT[\d:]+Z|\b(\d+[ms])+$|127\.0\.0\.1:\d+|\b[0-9a-f]{12,64}\b`)

func normal(output string) (lines string) {
	for line := range strings.Lines(varying.ReplaceAllString(output, "X")) {
		lines += strings.Join(strings.Fields(line), " ") + "\n"
	}
	return lines
}

// shows reports whether output is what the page shows, where a line of three dots stands for any lines, and … for any text in a line.
func shows(shown, output string) bool {
	pattern := strings.NewReplacer("\\.\\.\\.\n", "(.*\n)*", "…", ".*").Replace(regexp.QuoteMeta(normal(shown)))
	return regexp.MustCompile("^" + pattern + "$").MatchString(normal(output))
}

func TestAnOutputIsComparedWithThePage(t *testing.T) {
	for _, c := range []struct {
		shown, output string
		same          bool
	}{
		{"widget 1.0.0 True 5s", "widget   1.0.0   True   2m3s\n", true},
		{"widget 1.0.0 True 5s", "widget   1.1.0   True   5s\n", false},
		{"a\n...\nd", "a\nb\nc\nd\n", true},
		{"a\n...\nd", "a\nb\n", false},
		{"a …", "a b c\n", true},
		{"a …", "a b\nc\n", false},
		{"a", "a\nb\n", false},
		{"", "warning\n", false},
	} {
		assert.Equal(t, c.same, shows(c.shown, c.output), "%q, %q", c.shown, c.output)
	}
}

func TestTheTutorialRunsAsWritten(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile(filepath.Join(fixture.Root(), "docs", "tutorial.md"))
	require.NoError(t, err)
	steps := stepsOf(string(page))
	require.Greater(t, len(steps), 2)

	require.Equal(t, "make playground", steps[0].command)
	root := t.TempDir()
	newPlayground(t, harness.Own(t, harness.OLM)).writeEnv(root)

	// Each command gets a shell of its own, so each repeats the command that sets the reader's shell up.
	require.Equal(t, "source "+envFile, steps[1].command)
	for _, s := range steps[2:] {
		check := func(c require.TestingT) {
			shell := exec.CommandContext(t.Context(), "bash", "-e", "-o", "pipefail", "-c", steps[1].command+"\n"+s.command)
			shell.Dir, shell.Env = root, harness.Environ()
			output, _ := shell.CombinedOutput() // the exit code has the outcome
			code := 0
			if strings.HasPrefix(s.command, "psm diff") {
				code = 1 // something differs
			}
			require.Equal(c, code, shell.ProcessState.ExitCode(), "$ %s\n%s", s.command, output)
			require.True(c, shows(s.output, string(output)), "$ %s\nThe page shows:\n%s\nThe command printed:\n%s", s.command, s.output, output)
		}
		// These two read psm's stored state, which can follow the ManagedOperator's status by a moment. A reader is never that fast.
		if strings.HasPrefix(s.command, "psm diff") || strings.HasPrefix(s.command, "psm history") {
			harness.Eventually(t, func(c *assert.CollectT) { check(c) })
		} else {
			check(t)
		}
	}
}

func TestTheDemoTellsItsStory(t *testing.T) {
	t.Parallel()
	tell(t)
}
