package render

import (
	"bufio"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/migrate"
)

// Report is the result of a command that marks and confirms.
type Report struct {
	Migrations []Migration    `json:"migrations"`
	Markers    []notify.Entry `json:"markers"`
	// Truncated says that there were more markers than are listed.
	Truncated bool             `json:"truncated"`
	Targets   []notify.Outcome `json:"targets"`
	// Confirmed says that there are targets, and that all are done.
	Confirmed bool   `json:"confirmed"`
	ExitCode  int    `json:"exit_code"`
	Error     string `json:"error,omitempty"`

	// Abandoned says that the command stopped before it changed anything.
	Abandoned bool `json:"-"`
}

// Migration is one that ran.
type Migration struct {
	Version   int64   `json:"version"`
	File      string  `json:"file"`
	Direction string  `json:"direction"`
	Seconds   float64 `json:"seconds"`
	Error     string  `json:"error,omitempty"`
}

// Migration prints a migration as it ends, and returns it for the Report.
func (p *Printer) Migration(result migrate.Result) Migration {
	m := Migration{Version: result.Version, File: result.Name, Direction: "up", Seconds: result.Duration.Seconds()}
	verb := "applied"
	if result.Down {
		m.Direction, verb = "down", "rolled back"
	}
	if result.Err != nil {
		m.Error, verb = result.Err.Error(), "FAILED"
	}
	p.Line("%s %s (%s)", verb, result.Name, result.Duration.Round(100*time.Microsecond))
	return m
}

// Report prints the markers with their evidence, and where each target stands.
func (p *Printer) Report(report Report) error {
	report.Confirmed = len(report.Targets) > 0 &&
		!slices.ContainsFunc(report.Targets, func(o notify.Outcome) bool { return !o.Done })
	if p.json {
		// Lists are never null.
		report.Migrations = append([]Migration{}, report.Migrations...)
		report.Markers = append([]notify.Entry{}, report.Markers...)
		report.Targets = append([]notify.Outcome{}, report.Targets...)
		return p.JSON(report)
	}
	if report.Abandoned {
		return nil
	}

	buffer := bufio.NewWriter(p.out)
	text := &Printer{out: buffer}
	for _, entry := range report.Markers {
		text.entry(entry)
	}
	if report.Truncated {
		text.Line("there are more: see shapedrop markers")
	}
	if len(report.Targets) == 0 && len(report.Markers) > 0 {
		text.Line("nothing was purged: no target was given (--electric, --webhook, --subscriber)")
	}
	for _, outcome := range report.Targets {
		switch {
		case !outcome.Done:
			text.Line("UNCONFIRMED %s: %s", outcome.Target, outcome.Trouble)
		case outcome.Confirmed == 0:
			text.Line("confirmed %s: it owes nothing", outcome.Target)
		default:
			text.Line("confirmed %s: %s", outcome.Target, Count(outcome.Confirmed, "marker"))
		}
	}
	return buffer.Flush()
}

// History prints the entries that each hands over, one at a time, so that a
// history of any length fits in memory.
func (p *Printer) History(each func(visit func(notify.Entry) error) error) error {
	buffer := bufio.NewWriter(p.out)
	text, count := &Printer{out: buffer}, 0
	separator := "{\"markers\": [\n"
	err := each(func(entry notify.Entry) error {
		count++
		if !p.json {
			_, _ = fmt.Fprint(buffer, entry.CreatedAt.UTC().Format(time.RFC3339), " ")
			text.entry(entry)
			return nil
		}
		encoded, err := json.Marshal(entry)
		_, _ = fmt.Fprintf(buffer, "%s%s", separator, encoded)
		separator = ",\n"
		return err
	})
	switch {
	case err != nil:
		return err
	case p.json && count == 0:
		text.Line(`{"markers": []}`)
	case p.json:
		_, _ = buffer.WriteString("\n]}\n")
	case count == 0:
		text.Line("no markers")
	}
	return buffer.Flush()
}

func (p *Printer) entry(entry notify.Entry) {
	origin := entry.Source
	if entry.Migration != nil {
		origin = fmt.Sprintf("migration %d", *entry.Migration)
	}
	if entry.LSN != nil {
		origin += ", LSN " + *entry.LSN
	}
	p.Line("%s %s (%s)", Name(entry.Schema, entry.Table), Happened(entry.Marker), origin)
	for _, standing := range entry.Targets {
		state := string(standing.State)
		if standing.Evidence != "" {
			state = standing.Evidence
		}
		if standing.Note != "" {
			state += ": " + standing.Note
		}
		p.Line("  %s %s", standing.Target, state)
	}
}
