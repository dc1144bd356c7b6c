// Package meter shows how far a copy has come: as a bar on a terminal, and
// elsewhere as a line now and then.
package meter

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// Meter redraws itself until it is closed, so that a long wait shows too.
type Meter struct {
	stop    chan struct{}
	stopped sync.WaitGroup

	mu          sync.Mutex
	stage       string
	rows, total int64
}

// New starts a Meter that draws on w if that is a terminal, and else calls say.
func New(w io.Writer, say func(string)) *Meter {
	if file, ok := w.(*os.File); ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		return bar(w)
	}
	return lines(say, 5*time.Second)
}

func bar(w io.Writer) *Meter {
	b := progressbar.NewOptions64(1, progressbar.OptionSetWriter(w), progressbar.OptionSetWidth(30),
		progressbar.OptionSetPredictTime(false))
	return start(100*time.Millisecond, func(stage string, rows, total int64) {
		// The total is an estimate, and a bar that fills up stops drawing.
		b.ChangeMax64(max(total, rows+1))
		b.Describe(fmt.Sprintf("%-9s %9d rows", stage, rows))
		_ = b.Set64(rows)
	}, func() { _ = b.Clear() })
}

func lines(say func(string), every time.Duration) *Meter {
	return start(every, func(stage string, rows, total int64) {
		switch {
		case rows == 0:
			say(stage)
		case rows < total:
			say(fmt.Sprintf("%s: %d of about %d rows", stage, rows, total))
		default:
			say(fmt.Sprintf("%s: %d rows", stage, rows))
		}
	}, func() {})
}

func start(every time.Duration, draw func(stage string, rows, total int64), erase func()) *Meter {
	m := &Meter{stop: make(chan struct{}), stage: "starting"}
	m.stopped.Go(func() {
		defer erase()
		for tick := time.Tick(every); ; {
			select {
			case <-m.stop:
				return
			case <-tick:
			}
			m.mu.Lock()
			stage, rows, total := m.stage, m.rows, m.total
			m.mu.Unlock()
			draw(stage, rows, total)
		}
	})
	return m
}

// Set notes the progress, and never waits for the output. total may be 0.
func (m *Meter) Set(stage string, rows, total int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stage, m.rows, m.total = stage, rows, total
}

// Close stops the Meter and erases its bar.
func (m *Meter) Close() {
	close(m.stop)
	m.stopped.Wait()
}
