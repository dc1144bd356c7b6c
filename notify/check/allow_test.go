package check

import (
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/tool"
	"github.com/shapedrop/shapedrop/notify/internal/goosefile"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestDirectives(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	report := run(t, Options{Since: "1", Dir: testutil.Dir(t, map[string]string{
		"1_m.sql": `-- +goose Up
			-- shapedrop:allow table-dropped history is not judged
			CREATE TABLE a (v int); CREATE TABLE b (); CREATE TABLE c (); CREATE TABLE d (); CREATE TABLE e (); CREATE TABLE f (); CREATE TABLE g ();`,
		"2_m.sql": strings.ReplaceAll(`-- +goose Up
			-- shapedrop:allow column-retyped,table-rewritten the table is tiny
			-- and this comment is in between
			ALTER TABLE a ALTER v TYPE bigint;
			DROP TABLE b; -- shapedrop:allow table-dropped unused since May
			DROP TABLE c;
			-- shapedrop:allow table-dropped
			DROP TABLE d;
			-- shapedrop:allow table-droped a typo
			SELECT '-- shapedrop:allow table-dropped in a string';
			-- shapedrop:allow table-renamed it is a drop
			-- shapedrop:allow subscriber-missing-table only CI has a subscriber
			DROP TABLE e;
			-- +goose Down
			-- shapedrop:allow nonsense`, "\t", ""),
		"3_m.sql": "-- shapedrop:allow table-dropped the whole file\r\n-- +goose Up\r\nDROP TABLE f;\r\nDROP TABLE g;\r\n",
	})})
	require.ElementsMatch(t, []string{
		"2:6 error table-dropped public.c", "2:7 error allow-invalid", "2:8 error table-dropped public.d",
		"2:9 error allow-invalid", "2:11 warning allow-unused", "2:13 error table-dropped public.e",
	}, brief(report.Findings))
	require.Equal(t, []string{
		"2:4 error column-retyped public.a", "2:4 error table-rewritten public.a", "2:5 error table-dropped public.b",
		"3:3 error table-dropped public.f", "3:4 error table-dropped public.g",
	}, brief(report.Accepted))
	require.Equal(t, "unused since May", report.Accepted[2].Reason)
}

func TestGate(t *testing.T) {
	report := finding.Report{Findings: []finding.Finding{newFinding(finding.VolatileDefault, "")},
		Accepted: []finding.Finding{newFinding(finding.TableDropped, "")}}
	for level, fails := range map[string]bool{"note": true, "warning": true, "error": false, "never": false} {
		threshold, err := finding.ParseSeverity(level)
		require.NoError(t, err)
		require.Equal(t, fails, report.Fails(threshold), level)
	}
}

func TestSourceLinesHidePasswords(t *testing.T) {
	for line, want := range map[string]string{
		"CREATE ROLE r PASSWORD 'hunter2';":                           "CREATE ROLE r PASSWORD '…",
		"CREATE SUBSCRIPTION s CONNECTION 'host=h password=hunter2';": "CREATE SUBSCRIPTION s CONNECTION 'host=h password=…",
		"SELECT dblink('postgres://u:hunter2@h/d', 'x');":             "SELECT dblink('postgres://u:…",
		"ALTER TABLE users DROP COLUMN password;":                     "ALTER TABLE users DROP COLUMN password;",
	} {
		require.Equal(t, want, newFile("f", line).at(1, finding.Finding{}).Excerpt)
	}
}

// FuzzMigration reads any text in every way that check reads a file.
func FuzzMigration(f *testing.F) {
	f.Add("-- shapedrop:allow table-dropped why\n-- +goose Up\nDROP TABLE t; -- shapedrop:allow a,,b c")
	f.Add("-- +goose Up\n-- +goose ENVSUB ON\nSELECT ${A:-$B} $$ ${;\n${C:--- +goose ENVSUB ON}\n-- +goose StatementEnd\n-- +goose Down")
	f.Add("ALTER TABLE t ADD c int DEFAULT f(1), ADD; GRANT x ON DATABASE; ALTER ROLE; COMMENT ON DATABASE d; DO $a$ $b$ x")
	f.Fuzz(func(t *testing.T, text string) {
		read, _ := tool.Goose{Vars: map[string]string{"A": "a"}}.Read(t.Context(), fstest.MapFS{"1_m.sql": {Data: []byte(text)}})
		m := newMigration("", read[0])
		text = m.text
		allows, _ := m.allows()
		for _, a := range allows {
			_, exists := a.rule.About()
			require.True(t, exists)
			require.NotEmpty(t, a.reason)
		}
		require.Len(t, strings.Split(m.SQL, "\n"), len(m.lines))
		substituted, _ := goosefile.Split(text).Substitute(map[string]string{"A": "a"})
		require.Len(t, substituted, len(m.lines))
		require.Zero(t, substituted.Line(goosefile.EnvsubOn), "goose would read our environment")
		m.normalised()
		for _, statement := range m.statements() {
			insideCode(statement.Tokens)
			recognise(statement)
			defaultCalls(addedColumn(statement, "c"))
			require.True(t, mayMark(statement) || !mayCauseHazard(statement, false))
		}
	})
}
