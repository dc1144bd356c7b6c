package format

import (
	"encoding/json"
	"fmt"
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

// found is a finding in file m/NAME, or in no file if name is empty, with its rule's name for advice.
func found(name string, line int, severity finding.Severity, rule finding.Rule, table, message string) finding.Finding {
	f := finding.Finding{Rule: rule, Severity: severity, Table: table, Message: message,
		Downstream: "After " + string(rule) + ".", Fix: "Mend " + string(rule) + "."}
	if name != "" {
		f.File, f.RepoPath, f.Line, f.Excerpt = "m/"+name, "db/m/"+name, line, fmt.Sprint("STATEMENT ", line)
	}
	return f
}

func reportOf(findings ...finding.Finding) finding.Report {
	return finding.Report{Findings: findings, Pending: []string{"m/1.sql", "m/2.sql"}, Basis: "all", Tool: "goose"}
}

// ofCommand is a report on another program's migrations, which has no files.
func ofCommand() finding.Report {
	return finding.Report{Tool: "command", Basis: "rails db:migrate", Findings: []finding.Finding{
		found("", 0, finding.Note, finding.ColumnAdded, "a", "a gains column x"),
		found("", 0, finding.Error, finding.TableDropped, "b", "b is dropped"),
		found("", 0, finding.Error, finding.KeyChanged, "a", "a has a new key"),
	}}
}

// many returns n notes, each on a line of its own.
func many(n int) (notes []finding.Finding) {
	for i := range n {
		notes = append(notes, found("1.sql", i+1, finding.Note, finding.ColumnAdded, "a", "a gains column x"))
	}
	return notes
}

func TestTextKeepsNamesInert(t *testing.T) {
	out := text(sample(awkward), Options{})
	require.Contains(t, out, `a\n::error::b\x1b[2J\u202e ##\[group]`)
	require.Equal(t, strings.Count(text(sample("t"), Options{}), "\n"), strings.Count(out, "\n"))
}

func TestNoFormatHoldsARunnersCommand(t *testing.T) {
	report := sample("::error::a ##[error]b ##vso[task.complete]c")
	report.Findings[0].File, report.Findings[0].Excerpt = "::error::x", "::error::y ##[error]z"
	for _, format := range []Format{text, asJSON, sarif, gitlab, markdown} {
		require.NotRegexp(t, `(?m)^\s*::|##\w*\[`, format(report, Options{}))
	}
	require.NotRegexp(t, `##\w*\[`, github(report, Options{}))
}

func TestJSON(t *testing.T) {
	var got struct{ Findings []map[string]any }
	require.NoError(t, json.Unmarshal([]byte(asJSON(sample(awkward), Options{})), &got))
	require.Subset(t, got.Findings[0], map[string]any{"rule": "table-dropped", "severity": "error", "table": awkward,
		"file": "m/2_a,b c.sql", "line": 3.0, "message": awkward + " is dropped"})
	require.JSONEq(t, `{"findings": [], "accepted": [], "pending": [], "basis": "", "tool": ""}`, asJSON(finding.Report{}, Options{}))
}

func TestGitHubRunsOneCommandPerFinding(t *testing.T) {
	report := sample(awkward)
	report.Findings[0].File, report.Findings[0].Severity = " ::stop-commands::x", finding.Note
	var commands []string
	for line := range strings.Lines(github(report, Options{})) {
		if strings.HasPrefix(strings.TrimSpace(line), "::") {
			commands = append(commands, line)
		}
	}
	require.Len(t, commands, 1)
	require.Regexp(t, `^::notice file=db/m/2_a%2Cb c.sql,line=3,title=shapedrop table-dropped::a\\n.*100%25.*%0Afix: Purge.\n$`, commands[0])
}

func TestMarkdownKeepsNamesInert(t *testing.T) {
	var prose string
	for i, part := range strings.Split(markdown(sample(awkward), Options{}), "\n````") {
		if i%2 == 0 {
			prose += part
		} else {
			require.Regexp(t, "^sql\nDROP TABLE [^\n]*$", part)
		}
	}
	for _, markup := range []string{" <img", "[c]", "http://", "@all", "#1", "www.e", "``", " *g", "\x1b"} {
		require.NotContains(t, prose, markup)
	}
	require.Contains(t, markdown(sample("public.order_items"), Options{}), "**error** `table-dropped` at db/m/2_a,b c.sql:3: public.order_items is dropped")
}

func TestMarkdownFitsInAComment(t *testing.T) {
	report := sample("t")
	report.Findings = append(many(2000), report.Findings...)
	out := markdown(report, Options{})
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
	log := sarif(sample(awkward), Options{})
	require.NoError(t, validate(log))
	require.NoError(t, validate(sarif(finding.Report{}, Options{})))
	require.Error(t, validate(strings.ReplaceAll(log, `"level": "error"`, `"level": "loud"`)), "the schema must be able to refuse")

	read, err := gosarif.FromString(log)
	require.NoError(t, err)
	run := read.Runs[0]
	result := run.Results[0]
	require.Equal(t, "table-dropped", *run.Tool.Driver.Rules[result.RuleIndex].ID)
	require.Equal(t, "db/m/2_a,b%20c.sql", *result.Locations[0].PhysicalLocation.ArtifactLocation.URI)
	require.Equal(t, 3, *result.Locations[0].PhysicalLocation.Region.StartLine)
	require.Contains(t, *result.Message.Text, "[c] (http://d) @all #1 www.e.f {{0}}")
	require.Len(t, run.Results, 1, "GitHub would open an alert for an accepted finding")

	failed := sarif(reportOf(found("1.sql", 2, finding.Error, finding.MigrationFailed, "", "it fails")), Options{})
	require.NotContains(t, failed, `"executionSuccessful": false`, "GitHub would refuse the file")

	log = sarif(ofCommand(), Options{})
	require.NoError(t, validate(log))
	require.NotContains(t, log, `"uri": ""`)
	require.Equal(t, 3, strings.Count(log, "primaryLocationLineHash"), "one place holds them all, so it cannot tell them apart")
}

func TestUnknownFormat(t *testing.T) {
	_, err := Named("xml")
	require.ErrorContains(t, err, "use text, json, sarif, github, gitlab or markdown")
}

func TestGitHubAnnotatesTheWorstFirstAndNoMoreThanARunnerKeeps(t *testing.T) {
	out := github(reportOf(append(many(30),
		found("2.sql", 1, finding.Error, finding.ColumnDropped, "a", "column x is dropped"),
		found("2.sql", 1, finding.Error, finding.ColumnDropped, "a", "column y is dropped"))...), Options{})
	require.Regexp(t, `\A::error file=db/m/2.sql,line=1,.*::column x is dropped; likewise y%0A.*\n(::notice .*\n){10}[^:]`, out)
}

func TestGitHubAnnotatesWhatHasNoFile(t *testing.T) {
	report := ofCommand()
	report.Findings[1].RepoPath = "db/schema.rb"
	out := github(report, Options{})
	require.Contains(t, out, "::error title=shapedrop key-changed::a has a new key")
	require.Contains(t, out, "::error file=db/schema.rb,line=1,title=shapedrop table-dropped::")
}

func TestMarkdownGroupsByTable(t *testing.T) {
	out := markdown(ofCommand(), Options{})
	require.Regexp(t, "(?s)#### a\n\n[*]+error[*]+ `key-changed`: a has.*`column-added`: a gains.*#### b\n", out)
	require.Contains(t, out, "`--rule table-dropped=note`")
}

func TestEveryFormatShowsADownHalf(t *testing.T) {
	report := sample("t")
	report.Findings[0].Down = true
	for _, name := range []string{"text", "github", "gitlab", "markdown", "sarif"} {
		format, err := Named(name)
		require.NoError(t, err)
		require.Contains(t, format(report, Options{}), "going down: t is dropped", name)
	}
	require.Contains(t, asJSON(report, Options{}), `"down": true`)
}

func TestGitLab(t *testing.T) {
	format, err := Named("gitlab")
	require.NoError(t, err)
	read := func(report finding.Report) (issues []map[string]any) {
		require.NoError(t, json.Unmarshal([]byte(format(report, Options{})), &issues))
		return issues
	}
	require.JSONEq(t, "[]", format(finding.Report{}, Options{}))

	issues := read(sample("t"))
	require.Len(t, issues, 1)
	require.Subset(t, issues[0], object{"check_name": "table-dropped", "severity": "major",
		"location": object{"path": "db/m/2_a,b c.sql", "lines": object{"begin": 3.0}}})
	require.Regexp(t, `^t is dropped.* Purge\.$`, issues[0]["description"])
	require.Equal(t, object{"path": noFile, "lines": object{"begin": 1.0}}, read(ofCommand())[0]["location"])

	twins := read(reportOf(many(2)...))
	require.NotEqual(t, twins[0]["fingerprint"], twins[1]["fingerprint"], "GitLab would show one of them")
	moved := read(reportOf(append(sample("t").Findings, many(9)[7:]...)...))
	require.Equal(t, twins[1]["fingerprint"], moved[2]["fingerprint"], "a finding that moved down its file is not new")
}
