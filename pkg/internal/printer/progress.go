package printer

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/psm-project/psm/pkg/internal/text"
)

// Progress shows what a wait is waiting for. It redraws the lines on a terminal, and otherwise prints a line for each change.
type Progress struct {
	Out io.Writer
	// Width is the terminal's width, or 0 if Out is not a terminal.
	Width int

	mu    sync.Mutex
	shown []string
}

// listedPending keeps the lines that are redrawn within any screen.
const listedPending = 8

// Show replaces what is pending.
func (p *Progress) Show(pending []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	lines := make([]string, 0, listedPending+1)
	for _, lacks := range pending[:min(len(pending), listedPending)] {
		lines = append(lines, text.Line("Waiting: "+lacks, maxLine))
	}
	if more := len(pending) - listedPending; more > 0 {
		lines = append(lines, fmt.Sprintf("Waiting: and %d more", more))
	}
	if !slices.Equal(lines, p.shown) {
		p.draw("", lines)
	}
}

// Step prints a permanent line above the pending lines.
func (p *Progress) Step(step string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.draw(text.Line(step, maxLine)+"\n", p.shown)
}

func (p *Progress) draw(above string, lines []string) {
	var b strings.Builder
	if p.Width > 0 && len(p.shown) > 0 {
		fmt.Fprintf(&b, "\x1b[%dA\x1b[J", len(p.shown)) // up, and erase from there
	}
	b.WriteString(above)
	for _, line := range lines {
		if p.Width > 0 {
			b.WriteString(text.Line(line, p.Width-1) + "\n") // a line that wrapped would not be erased whole
		} else if !slices.Contains(p.shown, line) {
			b.WriteString(line + "\n")
		}
	}
	p.shown = lines
	_, _ = io.WriteString(p.Out, b.String()) // lost progress output must not fail the command
}
