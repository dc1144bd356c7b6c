package check

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/testutil"
)

// block is a DO block that goose leaves whole, on one line.
func block(body string) string { return "DO $$ BEGIN " + body + " END $$;\n" }

func TestDDLAfterARollback(t *testing.T) {
	t.Parallel()
	const (
		history = orders + "CREATE TYPE mood AS ENUM ('a'); ALTER TABLE orders ADD CONSTRAINT self FOREIGN KEY (total) REFERENCES orders; INSERT INTO orders VALUES (1, 1);"
		more    = "CREATE TABLE more (id int);\n"
		trial   = "SAVEPOINT s;\nCREATE TABLE trial ();\nROLLBACK TO s;\n"
		ignore  = " EXCEPTION WHEN others THEN NULL;"
	)
	for i, c := range []struct {
		name    string
		pending []string
		line    int
	}{
		{"a savepoint", []string{trial + "SELECT 1;\n" + more}, 4},
		{"what Drizzle generates", []string{
			block("CREATE TYPE mood AS ENUM ('a'); EXCEPTION WHEN duplicate_object THEN null;") +
				block("CREATE TYPE fresh AS ENUM ('a'); EXCEPTION WHEN duplicate_object THEN null;") +
				block("ALTER TABLE orders ADD CONSTRAINT self FOREIGN KEY (total) REFERENCES orders; EXCEPTION WHEN duplicate_object THEN null;") +
				block("ALTER TABLE orders ADD CONSTRAINT other FOREIGN KEY (total) REFERENCES orders; EXCEPTION WHEN duplicate_object THEN null;") +
				block("ALTER TABLE orders ADD total int; EXCEPTION WHEN duplicate_column THEN null;") + more}, 0},
		{"a block that undoes a table", []string{block("CREATE TABLE trial (); CREATE TYPE mood AS ENUM ();"+ignore) + more}, 2},
		{"a block that undoes a rewrite", []string{block("ALTER TABLE orders ALTER total TYPE int USING total + 5;"+ignore) + more}, 2},
		{"a handler that runs DDL", []string{block("ALTER TABLE orders ADD v int; PERFORM 1/0; EXCEPTION WHEN others THEN CREATE TABLE more ();")}, 2},
		{"a function", []string{"CREATE FUNCTION f() RETURNS void LANGUAGE plpgsql AS 'BEGIN CREATE TABLE trial (); PERFORM 1/0;" + ignore + " END';\nSELECT f();\n" + more}, 3},
		{"nothing follows", []string{more + trial + "INSERT INTO more VALUES (1);"}, 0},
		{"the rest in a later transaction", []string{trial, more}, 0},
		{"only rows are undone", []string{"SAVEPOINT s;\nDELETE FROM orders;\nROLLBACK TO s;\n" + block("INSERT INTO orders VALUES (1);"+ignore) + more}, 0},
		{"a work table that is dropped", []string{block("CREATE TEMP TABLE work (id int PRIMARY KEY); DROP TABLE work;"+ignore) + more}, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			if i > 3 {
				testutil.Slow(t)
			}
			t.Parallel()
			report := after(t, history, c.pending...)
			require.True(t, report.Complete(), "%v", report.Findings)
			if c.line == 0 {
				require.False(t, slices.ContainsFunc(report.Findings, func(f finding.Finding) bool { return f.Rule == finding.DDLAfterRollback }), "%v", report.Findings)
			} else {
				require.Equal(t, c.line, only(t, report, finding.DDLAfterRollback).Line)
			}
		})
	}
}

func TestARollbackCountsAcrossFilesThatShareATransaction(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	dir := testutil.Dir(t, map[string]string{
		"0000_trial.sql": block("CREATE TABLE trial (); PERFORM 1/0; EXCEPTION WHEN others THEN NULL;"),
		"0001_more.sql":  orders,
	})
	require.NoError(t, os.Mkdir(filepath.Join(dir, "meta"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "meta", "_journal.json"), []byte(`{"version": "7", "dialect": "postgresql",
		"entries": [{"idx": 0, "when": 1, "tag": "0000_trial"}, {"idx": 1, "when": 2, "tag": "0001_more"}]}`), 0o600))
	require.Contains(t, only(t, run(t, Options{Dir: dir}), finding.DDLAfterRollback).Message, "0001_more.sql:1 runs more")
}
