//go:build tools

package commands_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

func TestTranscriptsWithTools(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	playTranscripts(t, "testdata/tools")
}

// twins runs each command with goose on one database, with shapedrop on a
// second, and with the two by turns on a third, and requires that they agree.
type twins struct {
	t     *testing.T
	dir   string
	dbs   [3]*testutil.DB
	turns int
}

func newTwins(t *testing.T, files map[string]string) *twins {
	return &twins{t: t, dir: testutil.Dir(t, files), dbs: [3]*testutil.DB{testutil.NewDB(t), testutil.NewDB(t), testutil.NewDB(t)}}
}

// answers are the lines of status and version, less the times.
var answers = regexp.MustCompile(`(?m)(Pending|no versioning)? +-- \S+$|(?:^|: |file )(version \d+)$`)

// play takes a line of one of these forms:
//
//	sql STATEMENT        run on each database
//	mv FROM TO           rename a file
//	[NAME=value...] ARG  run the program; DB stands for the connection string
func (w *twins) play(line string) {
	t, words := w.t, strings.Fields(line)
	t.Log(line)
	switch words[0] {
	case "sql":
		for _, db := range w.dbs {
			db.Exec(strings.TrimPrefix(line, "sql "))
		}
		return
	case "mv":
		require.NoError(t, os.Rename(filepath.Join(w.dir, words[1]), filepath.Join(w.dir, words[2])))
		return
	}

	w.turns++
	var want, gooseSaid string
	for i, program := range []string{"goose", "shapedrop", []string{"goose", "shapedrop"}[w.turns%2]} {
		var variables, args []string
		if !strings.Contains(line, "DB") {
			args = []string{"postgres", w.dbs[i].URL}
		}
		for _, word := range words {
			if word == "DB" || strings.HasSuffix(word, "=DB") {
				word = strings.TrimSuffix(word, "DB") + w.dbs[i].URL
			}
			if word[0] != '-' && strings.Contains(word, "=") && word != w.dbs[i].URL {
				variables = append(variables, word)
			} else {
				args = append(args, word)
			}
		}
		run := runIn(t, w.dir, variables, program, args...)
		require.NotEqual(t, -1, run.code, run.output)
		got := fmt.Sprintf("succeeded: %t\n%s", run.code == 0, stateOf(w.dbs[i]))
		if verb := words[len(words)-1]; verb == "status" || verb == "version" {
			for _, match := range answers.FindAllStringSubmatch(run.output, -1) {
				got += "\n" + match[1] + match[2] + " " + match[0][strings.LastIndex(match[0], " ")+1:]
			}
		}
		if i == 0 {
			want, gooseSaid = got, run.output
		}
		require.Equal(t, want, got, "%s\ngoose said: %s\n%s said: %s", line, gooseSaid, program, run.output)
	}
}

// stateOf describes every table but shapedrop's: its columns, indexes and rows.
func stateOf(db *testutil.DB) string {
	return db.Value(`
		SELECT c.oid::regclass,
		       ARRAY(SELECT concat_ws(' ', attname, atttypid::regtype, attnotnull, attidentity) FROM pg_attribute
		             WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
		       ARRAY(SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = c.oid ORDER BY 1),
		       query_to_xml(format('SELECT to_jsonb(t) - ''tstamp'' AS row FROM %s t ORDER BY 1', c.oid::regclass), true, true, '')
		FROM pg_class c
		WHERE relkind = 'r' AND relnamespace::regnamespace::text NOT IN ('pg_catalog', 'information_schema', 'shapedrop')
		ORDER BY c.oid::regclass::text`)
}

func tableFile(name string) string {
	return fmt.Sprintf("-- +goose Up\nCREATE TABLE %s (id int PRIMARY KEY);\n-- +goose Down\nDROP TABLE %[1]s;\n", name)
}

func TestParityWithGoose(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const up, down = "-- +goose Up\n", "\n-- +goose Down\n"
	three := func(pairs ...string) map[string]string {
		files := map[string]string{"1_a.sql": tableFile("a"), "2_b.sql": tableFile("b"), "3_c.sql": tableFile("c")}
		for i := 0; i < len(pairs); i += 2 {
			files[pairs[i]] = pairs[i+1]
		}
		return files
	}
	for name, c := range map[string]struct {
		files map[string]string
		lines string
	}{
		"fresh":         {three(), "reset; up-to 0; up-to x; down; redo; down-to 0; version; status; reset"},
		"verbs":         {three(), "up-by-one; up-to 2; status; up; up-by-one; redo; down; version; down-to 1; up -timeout 1m -no-color -v; reset"},
		"empty folder":  {nil, "up; status; down; reset; down-to 0; -no-versioning version; version; -dir nowhere version; -dir nowhere up"},
		"stray files":   {three("schema.sql", "", "4_d.SQL", tableFile("d"), "main.go", "package main"), "up; status; version; mv schema.sql schema.txt; up; status"},
		"same version":  {three("02_twin.sql", tableFile("d")), "up; status; version"},
		"a Go file":     {three("4_d.go", "package m", "5_e.sql", tableFile("e")), "status; up; status; down"},
		"out of order":  {three(), "mv 2_b.sql later; up; mv later 2_b.sql; up; up-to 1; up -allow-missing; version; down-to 2; down; up-by-one -allow-missing; down-to 1"},
		"missing file":  {three(), "up; mv 1_a.sql gone; status; up; down-to 1; down; redo; reset"},
		"emptied table": {three(), "up-to 1; sql TRUNCATE goose_db_version; up; version; status; down; down-to 0; reset"},
		"old rollbacks": {three(), "up-to 2; sql DROP TABLE b; sql INSERT INTO goose_db_version (version_id, is_applied) VALUES (2, false); version; status; up; down; down; status; reset"},
		"no versioning": {three(), "-no-versioning up-by-one; -no-versioning up; -no-versioning down-to 2; -no-versioning status; -no-versioning version; -no-versioning reset; sql DROP TABLE a; -no-versioning up; -no-versioning redo; -no-versioning down"},
		"table":         {three(), "-table Mine up-by-one; -table s.v up; sql CREATE SCHEMA s; -table s.v version; GOOSE_TABLE=mine up; GOOSE_TABLE=other -table mine down"},
		"variables": {three(".env", "GOOSE_TABLE=dotenv", "other.env", "GOOSE_DRIVER=pgx\nGOOSE_TABLE=other"),
			"GOOSE_DRIVER=postgres GOOSE_DBSTRING=DB up-by-one; GOOSE_DRIVER=postgres DB up-by-one; GOOSE_DBSTRING=DB postgres version; " +
				"-env none version; -env other.env DB version; -env nowhere up; GOOSE_TABLE=set version; GOOSE_MIGRATION_DIR=nowhere up"},
		"envsub": {three("4_d.sql", up+"-- +goose ENVSUB ON\nCREATE TABLE d AS SELECT '${WHO?} ${UNSET:-x} $$' AS a,\n-- +goose ENVSUB OFF\n'${WHO}' AS b;"+down+"DROP TABLE d;"),
			"up; WHO=me up; WHO=me down"},
		"failures": {three("4_d.sql", up+"CREATE TABLE d ();\nCOMMIT;\nSELECT 1/0;", "5_e", "-- +goose NO TRANSACTION\n"+up+"CREATE INDEX CONCURRENTLY ON a (id);\nSELECT 1/0;"),
			"up; mv 4_d.sql gone; mv 5_e 5_e.sql; up"},
		"one half broken":      {three("4_d.sql", up+"SELECT 1;"+down+"SELECT 1", "5_e.sql", up+"SELECT 1;"+down+"-- +goose StatementBegin\nSELECT 1;"), "up; down"},
		"session carries over": {three("4_d.sql", up+"CREATE SCHEMA s;\nSET search_path = s, public;", "5_e.sql", tableFile("e"), "6_empty.sql", up), "up; down"},
		"windows":              {three("4_d.sql", strings.ReplaceAll(up+"CREATE TABLE d AS SELECT 'x\ny' AS v;"+down+"DROP TABLE d;", "\n", "\r\n")), "up; down"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newTwins(t, c.files)
			for line := range strings.SplitSeq(c.lines, "; ") {
				w.play(line)
			}
		})
	}
}

func TestParityWithGooseAtRandom(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	for seed := range uint64(2) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			random, files := rand.New(rand.NewPCG(seed, 1)), map[string]string{}
			for version := 1; version <= 5; version++ {
				files[fmt.Sprintf("%d_t.sql", version)] = tableFile(fmt.Sprint("t", version))
			}
			w, hidden := newTwins(t, files), map[int]bool{}
			verbs := []string{
				"up", "up -allow-missing", "up-by-one", "up-by-one -allow-missing", "up-to N", "up-to N -allow-missing",
				"down", "down-to N", "redo", "reset", "status", "version", "mv", "mv", "mv",
			}
			for range 30 {
				line, version := verbs[random.IntN(len(verbs))], 1+random.IntN(5)
				if line == "mv" {
					if line = "mv N_t.sql hiddenN"; hidden[version] {
						line = "mv hiddenN N_t.sql"
					}
					hidden[version] = !hidden[version]
				}
				w.play(strings.ReplaceAll(line, "N", fmt.Sprint(version)))
			}
		})
	}
}
