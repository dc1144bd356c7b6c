package render

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/migrate"
)

// Entries hands over markers one at a time, so that any number fit in memory.
type Entries func(visit func(notify.Entry) error) error

// Report is the result of a command that marks and confirms.
type Report struct {
	// Markers come first in the JSON.
	Markers    Entries     `json:"-"`
	Migrations []Migration `json:"migrations"`
	// Truncated says that there were more markers than are listed.
	Truncated bool             `json:"truncated"`
	Targets   []notify.Outcome `json:"targets"`
	// Omitted lists the targets that owe something, and that the run was not given.
	Omitted []notify.Debt `json:"omitted"`
	// Confirmed says that there are targets, and that all are done.
	Confirmed bool   `json:"confirmed"`
	ExitCode  int    `json:"exit_code"`
	Error     string `json:"error,omitempty"`

	// CatalogUnchanged says that exec's command left no trace in the catalog.
	CatalogUnchanged bool `json:"catalog_unchanged,omitempty"`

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
// If the markers cannot all be read, it says so and prints the rest.
func (p *Printer) Report(report Report) error {
	report.Confirmed = len(report.Targets) > 0 &&
		!slices.ContainsFunc(report.Targets, func(o notify.Outcome) bool { return !o.Done })
	if report.Abandoned && !p.json {
		return nil
	}
	buffer := p.buffered()
	listed, err := p.list(buffer, report.Markers, false)
	if err != nil {
		report.Truncated = true
		p.Progress(err.Error())
	}
	if p.json {
		// Lists are never null.
		report.Migrations = append([]Migration{}, report.Migrations...)
		report.Targets = append([]notify.Outcome{}, report.Targets...)
		report.Omitted = append([]notify.Debt{}, report.Omitted...)
		rest, err := json.MarshalIndent(report, "", "  ")
		if err != nil {
			return err
		}
		fmt.Fprintf(buffer, ",%s\n", rest[len("{"):])
		return buffer.Flush()
	}

	text := &Printer{out: buffer}
	if report.Truncated {
		text.Line("there are more: see shapedrop markers")
	}
	if len(report.Targets) == 0 && listed > 0 {
		text.Line("nothing was purged: no target was given (--electric, --webhook, --subscriber)")
	}
	for _, outcome := range report.Targets {
		switch {
		case !outcome.Done:
			text.Line("UNCONFIRMED %s: %s", outcome.Target, outcome.Trouble)
		case outcome.Confirmed == 0:
			text.Line("confirmed %s: it owes nothing", outcome.Target)
		default:
			text.Line("confirmed %s: %s", outcome.Target, display.Count(outcome.Confirmed, "marker"))
		}
	}
	return buffer.Flush()
}

// History prints markers with their dates, and nothing else.
func (p *Printer) History(entries Entries) error {
	buffer := p.buffered()
	switch listed, err := p.list(buffer, entries, true); {
	case err != nil:
		return err
	case p.json:
		fmt.Fprint(buffer, "\n}\n")
	case listed == 0:
		fmt.Fprintln(buffer, "no markers")
	}
	return buffer.Flush()
}

// list writes the entries, which may be nil. In JSON they are the first field
// of an object that the caller has to close.
func (p *Printer) list(out io.Writer, entries Entries, dated bool) (listed int, err error) {
	if p.json {
		fmt.Fprint(out, "{\n  \"markers\": [")
		defer fmt.Fprint(out, "]")
	}
	if entries == nil {
		return 0, nil
	}
	text := &Printer{out: out}
	err = entries(func(entry notify.Entry) error {
		listed++
		if !p.json {
			if dated {
				fmt.Fprint(out, entry.CreatedAt.UTC().Format(time.RFC3339), " ")
			}
			text.entry(entry)
			return nil
		}
		encoded, err := json.MarshalIndent(entry, "  ", "  ")
		if err == nil && listed > 1 {
			fmt.Fprint(out, ", ")
		}
		_, _ = out.Write(encoded)
		return err
	})
	return listed, err
}

func (p *Printer) entry(entry notify.Entry) {
	origin := entry.Source
	if entry.Migration != nil {
		origin = fmt.Sprintf("migration %d", *entry.Migration)
	}
	if entry.LSN != nil {
		origin += ", LSN " + *entry.LSN
	}
	p.Line("%s %s (%s)", display.Name(entry.Schema, entry.Table), Happened(entry.Marker), origin)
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
