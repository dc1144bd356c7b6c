package format

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/check/finding"
)

func TestTextOfASmallReportIsWhole(t *testing.T) {
	require.Equal(t, `── public.t
m/2_a,b c.sql:3: error: public.t is dropped [table-dropped]
     3 | DROP TABLE public.t;
  downstream: Stale.
  reaches:    publications p, q; slot s; Electric instance default; 50 MB, about 1200 rows
  fix:        Purge.
m/2_a,b c.sql:3: accepted: public.t is dropped [table-dropped]
  reason:     unused since public.t

To learn more of a rule, run: shapedrop explain table-dropped
To accept a finding, write above its statement: -- shapedrop:allow table-dropped REASON
1 pending migration (newer than 1): 1 error, 1 accepted.
`, text(sample("public.t"), Options{}))
}

func TestTextGroupsFoldsAndAdvisesOnce(t *testing.T) {
	dropped := func(name string, line int, table, column, downstream string) finding.Finding {
		f := found(name, line, finding.Error, finding.ColumnDropped, table, "column "+column+" of "+table+" is dropped")
		f.Downstream = downstream
		return f
	}
	own := dropped("2.sql", 1, "c", "x", "Electric is stale.")
	own.Fix = "ALTER TABLE c …"
	require.Equal(t, `── a
m/1.sql:1: error: column x of a is dropped; likewise "y z", w [column-dropped]
     1 | STATEMENT 1
m/1.sql:3: error: column v of a is dropped [column-dropped]
     3 | STATEMENT 3
── b
m/1.sql:2: error: column x of b is dropped [column-dropped]
     2 | STATEMENT 2

── c
m/2.sql:1: error: column x of c is dropped [column-dropped]
     1 | STATEMENT 1
  fix:        ALTER TABLE c …

[column-dropped] A column is dropped
  downstream: A subscriber stops. (for a)
  downstream: Electric is stale. (for b, c)
  fix:        Mend column-dropped. (for a, b)

To learn more of a rule, run: shapedrop explain column-dropped
To accept a finding, write above its statement: -- shapedrop:allow column-dropped REASON
2 pending goose migrations (all): 6 errors.
`, text(reportOf(
		dropped("1.sql", 1, "a", "x", "A subscriber stops."),
		dropped("1.sql", 1, "a", `"y z"`, "A subscriber stops."),
		dropped("1.sql", 1, "a", "w", "A subscriber stops."),
		dropped("1.sql", 2, "b", "x", "Electric is stale."),
		dropped("1.sql", 3, "a", "v", "A subscriber stops."),
		own,
	), Options{}))
}

func TestFoldingLosesNothing(t *testing.T) {
	retyped := func(message, fix string) finding.Finding {
		f := found("1.sql", 1, finding.Error, finding.ColumnRetyped, "a", message)
		f.Fix = fix
		return f
	}
	down, warning := retyped("z becomes int", "Z."), retyped("w becomes int", "W.")
	down.Down, warning.Severity = true, finding.Warning
	out := text(reportOf(retyped("x becomes int", "X."), retyped("y becomes int", "Y."), retyped("v becomes text", "V."), down, warning), Options{})
	for _, want := range []string{"error: x becomes int; likewise y [", "error: v becomes text [", "error: going down: z becomes int [",
		"warning: w becomes int [", " X.\n", " Y.\n", " V.\n", " Z.\n", " W.\n"} {
		require.Equal(t, 1, strings.Count(out, want), "%q in\n%s", want, out)
	}
}

func TestTextCountsManyNotes(t *testing.T) {
	report := reportOf(append(many(11), found("2.sql", 1, finding.Warning, finding.ColumnAdded, "b", "b gains column x"))...)
	out := text(report, Options{})
	require.NotContains(t, out, ": note:")
	require.Contains(t, out, "m/2.sql:1: warning:")
	require.Contains(t, out, "11 notes are not shown. To list them, pass --verbose.\n    11  [column-added] A column is added\n")
	require.Equal(t, 11, strings.Count(text(report, Options{Verbose: true}), ": note:"))
	require.Equal(t, 10, strings.Count(text(reportOf(many(10)...), Options{}), ": note:"))
}

func TestTextOfACommand(t *testing.T) {
	require.Equal(t, `── a
error: a has a new key [key-changed]
  downstream: After key-changed.
  fix:        Mend key-changed.
note: a gains column x [column-added]
  downstream: After column-added.
  fix:        Mend column-added.

── b
error: b is dropped [table-dropped]
  downstream: After table-dropped.
  fix:        Mend table-dropped.

To learn more of a rule, run: shapedrop explain table-dropped
To lower a rule's level, pass: --rule table-dropped=note
To leave a table out, pass: --ignore-table SCHEMA.TABLE
The command's migrations (rails db:migrate): 2 errors, 1 note.
`, text(ofCommand(), Options{}))
}

func TestTextOffersNoDirectiveThatWouldBeRefused(t *testing.T) {
	out := text(reportOf(found("1.sql", 1, finding.Error, finding.MigrationFailed, "", "it fails")), Options{})
	require.NotContains(t, out, "shapedrop:allow")
}

func TestColorAddsOnlyItsOwnCodes(t *testing.T) {
	colored := text(sample(awkward), Options{Color: true})
	require.Contains(t, colored, "\x1b[1;31merror\x1b[0m")
	require.Equal(t, text(sample(awkward), Options{}), regexp.MustCompile("\x1b\\[[0-9;]+m").ReplaceAllString(colored, ""))
}
