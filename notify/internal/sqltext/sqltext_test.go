package sqltext

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Each of these is one statement, however many semicolons it holds.
var single = []string{
	`SELECT 'a;b', 'it''s;'`,
	`SELECT 'ends in a backslash\'`,
	`SELECT E'\';', e'\\'`,
	"SELECT E'a' -- goes on\n'\\';'",
	`SELECT "a;""b"`,
	`SELECT $$;$$, $a$ $$; $b$ $a$`,
	`SELECT a$b$c, $1, $2`,
	`SELECT 1 /* ; /* nested; */ still; */ + 2`,
	"SELECT 1 -- ; it's\n + 2",
	`SELECT U&'d\0061;', B'01', x'1F'`,
	`SELECT é$$`,
	`CREATE RULE r AS ON INSERT TO t DO (SELECT 1; SELECT 2)`,
	`CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; SELECT 2 AS end; END`,
	`CREATE OR REPLACE PROCEDURE p() BEGIN ATOMIC END`,
	`CREATE FUNCTION begin(begin atomic) RETURNS int RETURN 1`,
	`SELECT begin atomic FROM t`,
	`BEGIN`,
}

func texts(statements []Statement) []string {
	var sql []string
	for _, statement := range statements {
		sql = append(sql, statement.SQL)
	}
	return sql
}

func TestSplitsOnlyAtRealSemicolons(t *testing.T) {
	for _, sql := range single {
		require.Equal(t, []string{sql, "END"}, texts(NewScanner(";"+sql+";;END").All()))
	}
}

func TestBackslashEscapes(t *testing.T) {
	scanner := NewScanner(`SELECT '\';'; SELECT 2`)
	scanner.BackslashEscapes = true
	require.Equal(t, []string{`SELECT '\';'`, "SELECT 2"}, texts(scanner.All()))
}

func TestLines(t *testing.T) {
	statements := NewScanner("/* one\ntwo */\r\nSELECT '\n';\n\n-- six\nSELECT\n1").All()
	require.Equal(t, []int{3, 4, 7, 8},
		[]int{statements[0].Line(), statements[0].EndLine(), statements[1].Line(), statements[1].EndLine()})
}

func TestPsqlScript(t *testing.T) {
	scanner := NewScanner("\\restrict a'b\nCOPY t FROM stdin;\n1\tit's;\n\\N\n\\.\r\nSELECT 1;\nCOPY t FROM stdin;\n2\n")
	meta, _ := scanner.Statement()
	require.Equal(t, Meta, meta.Tokens[0].Kind)
	require.Equal(t, `\restrict a'b`, meta.SQL)
	scanner.Statement()
	rows, ok := scanner.CopyData()
	require.True(t, ok)
	require.Equal(t, "1\tit's;\n\\N\n", rows)
	next, _ := scanner.Statement()
	require.Equal(t, 6, next.Line())
	scanner.Statement()
	_, ok = scanner.CopyData()
	require.False(t, ok)
}

func TestPatterns(t *testing.T) {
	s, _ := NewScanner(`Alter /* x */ TABLE "Dr""op" ADD a numeric(1, 2) CHECK (cascade), ADD "using" text DEFAULT 'drop'`).Statement()
	require.True(t, s.Starts("create", "alter view|table"))
	require.False(t, s.Has("cascade", "using", "drop"))
	require.True(t, s.Mentions(`Dr"op`))
	require.False(t, s.Mentions("drop"))
	require.Len(t, s.Clauses(), 2)
	require.Equal(t, "using", s.Clauses()[1].Skip("add").Skip("column").Name())
	require.Equal(t, "a", s.After("add").Name())
	require.Empty(t, s.After("rename to").Name())
}

func TestSearch(t *testing.T) {
	for text, want := range map[string]struct{ starts, anyStarts, contains bool }{
		"/* a /* b */ */ -- c\n Commit work":                         {true, true, true},
		"SELECT 1, 2, 3, 4, 5, 6; END":                               {false, true, true},
		"DO $$ BEGIN COMMIT; END $$":                                 {false, false, true},
		"SELECT CASE WHEN true THEN 1 END":                           {false, false, true},
		"CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; END": {false, false, true},
		`SELECT "commit", committed /* ; COMMIT */`:                  {},
		"": {},
	} {
		require.Equal(t, want.starts, Starts(text, "commit|end"), text)
		require.Equal(t, want.anyStarts, AnyStarts(text, "commit|end"), text)
		require.Equal(t, want.contains, Contains(text, "commit|end"), text)
	}
	require.True(t, Contains("SELECT a, b, c, d, e, f, g, h; ALTER /* x */ PUBLICATION p", "vacuum", "alter|drop publication"))
	require.False(t, Contains("ALTER TABLE publication", "alter|drop publication"))
}

func FuzzScanner(f *testing.F) {
	for _, seed := range append([]string{"'", `"`, "/*", "$a$", "$", `E'\`, "\\", "\xff--", ")(;"}, single...) {
		f.Add(seed, false)
	}
	f.Fuzz(func(t *testing.T, text string, backslashEscapes bool) {
		scan := func(text string) *Scanner {
			scanner := NewScanner(text)
			scanner.BackslashEscapes = backslashEscapes
			return scanner
		}
		// The tokens cover everything but white space, in order.
		end, scanner := 0, scan(text)
		for token, ok := scanner.Token(); ok; token, ok = scanner.Token() {
			require.Empty(t, strings.Trim(text[end:token.Start], " \t\n\v\f\r"))
			require.Greater(t, token.End, token.Start)
			require.Equal(t, 1+strings.Count(text[:token.Start], "\n"), token.Line)
			end = token.End
		}
		require.Empty(t, strings.Trim(text[end:], " \t\n\v\f\r"))
		// A statement on its own is still that one statement.
		for _, statement := range scan(text).All() {
			require.Equal(t, []string{statement.SQL}, texts(scan(statement.SQL).All()))
			require.NotEmpty(t, statement.Clauses())
		}
		scan(text).CopyData()
	})
}
