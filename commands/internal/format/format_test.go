package format

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	gosarif "github.com/owenrumney/go-sarif/v3/pkg/report/v210/sarif"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/check/finding"
)

const awkward = "a\n::error::b\x1b[2J\u202e ##[group] <img src=x> [c](http://d) @all #1 www.e.f {0} ``` 100% *g*"

func sample(name string) finding.Report {
	dropped := finding.Finding{Rule: finding.TableDropped, Severity: finding.Error, Message: name + " is dropped"}
	dropped.Table, dropped.Marker, dropped.Excerpt = name, "dropped", "DROP TABLE "+name+";"
	dropped.File, dropped.RepoPath, dropped.Line = "m/2_a,b c.sql", "db/m/2_a,b c.sql", 3
	dropped.Downstream, dropped.Fix = "Stale.", "Purge."
	dropped.Reach = &finding.Reach{Publications: []string{"p", "q"}, Slots: []string{"s"}, Electric: []string{"default"},
		Bytes: new(int64(50 << 20)), Rows: new(int64(1200))}
	accepted := dropped
	accepted.Reason = "unused since " + name
	return finding.Report{Findings: []finding.Finding{dropped}, Accepted: []finding.Finding{accepted},
		Pending: []string{dropped.File}, Basis: "newer than 1"}
}

func TestText(t *testing.T) {
	require.Equal(t, `m/2_a,b c.sql:3: error: public.t is dropped [table-dropped]
     3 | DROP TABLE public.t;
  downstream: Stale.
  reaches:    publications p, q; slot s; Electric instance default; 50 MB, about 1200 rows
  fix:        Purge.

m/2_a,b c.sql:3: accepted: public.t is dropped [table-dropped]
  reason:     unused since public.t

1 pending migration (newer than 1): 1 error, 1 accepted.
To accept a finding, write above its statement: -- shapedrop:allow table-dropped REASON
`, text(sample("public.t")))
}

func TestTextKeepsNamesInert(t *testing.T) {
	out := text(sample(awkward))
	require.Contains(t, out, `a\n::error::b\x1b[2J\u202e ##\[group]`)
	require.Equal(t, strings.Count(text(sample("t")), "\n"), strings.Count(out, "\n"))
}

func TestNoFormatHoldsARunnersCommand(t *testing.T) {
	report := sample("::error::a ##[error]b ##vso[task.complete]c")
	report.Findings[0].File, report.Findings[0].Excerpt = "::error::x", "::error::y ##[error]z"
	for _, format := range []Format{text, asJSON, sarif, markdown} {
		require.NotRegexp(t, `(?m)^\s*::|##\w*\[`, format(report))
	}
	require.NotRegexp(t, `##\w*\[`, github(report))
}

func TestJSON(t *testing.T) {
	var got struct{ Findings []map[string]any }
	require.NoError(t, json.Unmarshal([]byte(asJSON(sample(awkward))), &got))
	require.Subset(t, got.Findings[0], map[string]any{"rule": "table-dropped", "severity": "error", "table": awkward,
		"file": "m/2_a,b c.sql", "line": 3.0, "message": awkward + " is dropped"})
	require.JSONEq(t, `{"findings": [], "accepted": [], "pending": [], "basis": ""}`, asJSON(finding.Report{}))
}

func TestGitHubRunsOneCommandPerFinding(t *testing.T) {
	report := sample(awkward)
	report.Findings[0].File, report.Findings[0].Severity = " ::stop-commands::x", finding.Note
	var commands []string
	for line := range strings.Lines(github(report)) {
		if strings.HasPrefix(strings.TrimSpace(line), "::") {
			commands = append(commands, line)
		}
	}
	require.Len(t, commands, 1)
	require.Regexp(t, `^::notice file=db/m/2_a%2Cb c.sql,line=3,title=shapedrop table-dropped::a\\n.*100%25.*%0Afix: Purge.\n$`, commands[0])
}

func TestMarkdownKeepsNamesInert(t *testing.T) {
	var prose string
	for i, part := range strings.Split(markdown(sample(awkward)), "\n````") {
		if i%2 == 0 {
			prose += part
		} else {
			require.Regexp(t, "^sql\nDROP TABLE [^\n]*$", part)
		}
	}
	for _, markup := range []string{" <img", "[c]", "http://", "@all", "#1", "www.e", "``", " *g", "\x1b"} {
		require.NotContains(t, prose, markup)
	}
	require.Contains(t, markdown(sample("public.order_items")), "**error** `table-dropped` at db/m/2_a,b c.sql:3: public.order_items is dropped")
}

func TestMarkdownFitsInAComment(t *testing.T) {
	report := sample("t")
	note := finding.Finding{Rule: finding.ColumnAdded, Severity: finding.Note, Message: "a note", Fix: strings.Repeat("x", 100)}
	for range 2000 {
		report.Findings = append([]finding.Finding{note}, report.Findings...)
	}
	out := markdown(report)
	require.Less(t, len(out), 65536)
	require.Contains(t, out, "**error**")
	require.Regexp(t, `\d+ more findings did not fit`, out)
}

// sarifSchema compiles the copy of OASIS's schema that go-sarif holds in an
// unexported constant. Its own Validate would judge its re-encoding of a log,
// not our bytes.
func sarifSchema(t *testing.T) *jsonschema.Schema {
	dir, err := exec.Command("go", "list", "-f", "{{.Dir}}", "github.com/owenrumney/go-sarif/v3/pkg/report/v210/sarif").Output()
	require.NoError(t, err)
	source, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(dir)), "schema.go"))
	require.NoError(t, err)
	_, literal, _ := strings.Cut(string(source), "`")
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(literal[:strings.LastIndex(literal, "`")]))
	require.NoError(t, err)
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	require.NoError(t, compiler.AddResource("sarif.json", document))
	return compiler.MustCompile("sarif.json")
}

func TestSARIF(t *testing.T) {
	schema := sarifSchema(t)
	validate := func(log string) error {
		document, err := jsonschema.UnmarshalJSON(strings.NewReader(log))
		require.NoError(t, err)
		return schema.Validate(document)
	}
	log := sarif(sample(awkward))
	require.NoError(t, validate(log))
	require.NoError(t, validate(sarif(finding.Report{})))
	require.Error(t, validate(strings.ReplaceAll(log, `"inSource"`, `"elsewhere"`)), "the schema must be able to refuse")

	read, err := gosarif.FromString(log)
	require.NoError(t, err)
	run := read.Runs[0]
	result := run.Results[0]
	require.Equal(t, "table-dropped", *run.Tool.Driver.Rules[result.RuleIndex].ID)
	require.Equal(t, "db/m/2_a,b%20c.sql", *result.Locations[0].PhysicalLocation.ArtifactLocation.URI)
	require.Equal(t, 3, *result.Locations[0].PhysicalLocation.Region.StartLine)
	require.Contains(t, *result.Message.Text, "[c] (http://d) @all #1 www.e.f {{0}}")
	require.Len(t, run.Results[1].Suppressions, 1)
}

func TestUnknownFormat(t *testing.T) {
	_, err := Named("xml")
	require.ErrorContains(t, err, "use text, json, sarif, github or markdown")
}
