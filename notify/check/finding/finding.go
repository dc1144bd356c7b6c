// Package finding holds what package check returns: the report and its findings
// (finding.go), and each rule with its severity and advice (rules.go).
package finding

import (
	"fmt"
	"slices"
)

// Severity says how much a finding matters.
type Severity string

// The severities. Never is only a threshold: no finding has it.
const (
	Note    Severity = "note"
	Warning Severity = "warning"
	Error   Severity = "error"
	Never   Severity = "never"
)

func (s Severity) rank() int { return slices.Index([]Severity{Note, Warning, Error, Never}, s) }

// ParseSeverity reads a threshold.
func ParseSeverity(text string) (Severity, error) {
	if severity := Severity(text); severity.rank() >= 0 {
		return severity, nil
	}
	return "", fmt.Errorf("%q is not a level: use note, warning, error or never", text)
}

// Finding is one thing that a reviewer should know about one statement.
type Finding struct {
	Rule     Rule     `json:"rule"`
	Severity Severity `json:"severity"`
	// Table is schema.table, unquoted, as consumers know it before the change.
	// It is empty in a finding about a statement or a file.
	Table string `json:"table"`
	// File is the path as the user would type it, and Line counts from 1.
	File    string `json:"file"`
	Line    int    `json:"line"`
	Message string `json:"message"`
	// Downstream says what happens to copies, and Fix what to do about it.
	Downstream string `json:"downstream"`
	Fix        string `json:"fix"`
	// Marker is the kind of marker that up would write, if this stands for one.
	Marker string `json:"marker,omitempty"`
	// Via says how a statement reached a table that it does not name:
	// "cascade", "inheritance", "partitioning" or "code".
	Via string `json:"via,omitempty"`
	// Reach is known only with a database to ask.
	Reach *Reach `json:"reach,omitempty"`
	// Readers says what the sync engines and other readers of the stream need after this file.
	Readers Readers `json:"readers,omitzero"`
	// Down says that the statement is in a migration's down half.
	Down bool `json:"down,omitempty"`
	// Reason is the one given in the directive that accepted the finding.
	Reason string `json:"reason,omitempty"`

	// Excerpt is the text of the line, cut short and without passwords.
	Excerpt string `json:"-"`
	// RepoPath is File from the root of the repository, as code hosts want it.
	RepoPath string `json:"-"`
}

// Reach is who reads a table in the real database, and how big it is.
type Reach struct {
	Publications []string `json:"publications"`
	// Slots may read the table. Postgres does not record which publications a
	// slot reads, so one is left out only if it is known to read others.
	Slots []string `json:"slots"`
	// Electric holds the replication stream ids of Electric instances.
	Electric []string `json:"electric"`
	// Bytes is nil for a table that the database does not have yet.
	Bytes *int64 `json:"bytes"`
	// Rows is the planner's estimate, or nil if it has none.
	Rows *int64 `json:"rows"`
}

// Readers holds what each kind of reader needs, if its copy of a table is to be right. It is
// empty for a kind that is not known to have one.
type Readers struct {
	Zero      Need `json:"zero,omitempty"`
	PowerSync Need `json:"powersync,omitempty"`
	// Other is for any other reader of a slot, such as Debezium.
	Other Need `json:"reader,omitempty"`
}

// Need is what it takes to put a copy right.
type Need string

// The needs.
const (
	// NeedsNothing means that the copy stays right.
	NeedsNothing Need = "none"
	// NeedsRestream means that it keeps old values until each row is sent again.
	NeedsRestream Need = "restream"
	// NeedsReload means that it stays wrong until the reader copies the table afresh.
	NeedsReload Need = "reload"
)

// Report is the outcome of a check.
type Report struct {
	Findings []Finding `json:"findings"`
	// Accepted holds the findings that a directive allows. They fail nothing.
	Accepted []Finding `json:"accepted"`
	// Pending lists the migrations under review, and Basis says why those.
	Pending []string `json:"pending"`
	Basis   string   `json:"basis"`
	// Tool names the migration tool. It is "command" if another program ran the
	// migrations: then Basis says what was run, and no finding has a File or a Line.
	Tool string `json:"tool"`
}

// Fails reports whether any finding is at or above threshold, or the analysis
// did not finish.
func (r Report) Fails(threshold Severity) bool {
	return !r.Complete() ||
		slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Severity.rank() >= threshold.rank() })
}

// Complete reports whether everything pending was analysed.
func (r Report) Complete() bool {
	return !slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Rule.Unchecked() })
}

// Unchecked reports whether a finding of the rule means that some SQL was not checked.
// No level opens the gate to that.
func (r Rule) Unchecked() bool { return r == CouldNotAnalyse || r == MigrationFailed }

// Acceptable reports whether a directive in a SQL file can accept a finding of the rule.
func (r Rule) Acceptable() bool { return !r.Unchecked() && r != AllowInvalid && r != AllowUnused }
