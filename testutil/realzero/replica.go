//go:build linux

package realzero

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
)

func (z *Zero) replica() string { return filepath.Join(z.dir, "replica.db") }

// sqlite runs JavaScript with the replica open as db. Only Zero's own build of SQLite can read it.
func (z *Zero) sqlite(readonly bool, script string, args ...string) *exec.Cmd {
	open := fmt.Sprintf(`const db = new (require("@rocicorp/zero-sqlite3"))(process.argv[1], {readonly: %t, fileMustExist: true});`, readonly)
	command := exec.Command(z.node, append([]string{"-e", open + script, z.replica()}, args...)...)
	command.Dir = filepath.Dir(z.script)
	return command
}

func (z *Zero) query(sql string) (rows []map[string]any, err error) {
	output, err := z.sqlite(true, `console.log(JSON.stringify(db.prepare(process.argv[2]).all()))`, sql).CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("%w: %s", err, output)
	}
	return rows, json.Unmarshal(output, &rows)
}

// Tables holds rows as sorted JSON, by the name that their table has in the replica.
type Tables map[string][]string

func (t Tables) add(table string, rows []map[string]any) {
	t[table] = []string{}
	for _, row := range rows {
		delete(row, "_0_version")
		for column, value := range row {
			// Zero works out a time's milliseconds in floating point, so they are right only to the microsecond.
			if number, ok := value.(float64); ok {
				row[column] = json.Number(strconv.FormatFloat(number, 'f', 3, 64))
			}
		}
		encoded, _ := json.Marshal(row)
		t[table] = append(t[table], string(encoded))
	}
	slices.Sort(t[table])
}

// Replica returns the application's tables as the replica has them now.
func (z *Zero) Replica() Tables {
	z.t.Helper()
	output, err := z.sqlite(true, `
		db.exec("BEGIN");
		const names = db.prepare("SELECT name FROM sqlite_master WHERE type = 'table'").pluck().all();
		console.log(JSON.stringify(Object.fromEntries(names.filter(name => !/^(_zero\.|sqlite_)/.test(name))
			.map(name => [name, db.prepare('SELECT * FROM "' + name + '"').all()]))))`).CombinedOutput()
	var all map[string][]map[string]any
	if err != nil || json.Unmarshal(output, &all) != nil {
		z.t.Fatalf("read the replica: %v: %s", err, output)
	}
	tables := Tables{}
	for name, rows := range all {
		if schema, _, _ := strings.Cut(name, "."); schema != z.shard && schema+"_0" != z.shard {
			tables.add(name, rows)
		}
	}
	return tables
}

// Published returns what Replica should: the rows and columns that Zero's publications
// carry, with booleans as numbers and times as milliseconds.
func (z *Zero) Published() Tables {
	z.t.Helper()
	tables := Tables{}
	for _, line := range z.db.Admin.Rows(`
		SELECT DISTINCT concat(nullif(schemaname, 'public') || '.', tablename),
		       format('SELECT coalesce(json_agg(r), ''[]'') FROM (SELECT %s FROM %s %s WHERE %s) r', columns,
		              CASE WHEN relkind = 'r' THEN 'ONLY' END, c.oid::regclass, coalesce(rowfilter, 'true'))
		FROM pg_publication_tables JOIN pg_class c ON c.oid = format('%I.%I', schemaname, tablename)::regclass,
		LATERAL (
			SELECT string_agg(format(CASE
				WHEN atttypid = 'bool'::regtype THEN '%1$I::int AS %1$I'
				WHEN atttypid = ANY ('{date,timestamp,timestamptz}'::regtype[]) THEN 'extract(epoch FROM %1$I) * 1000 AS %1$I'
				ELSE '%I' END, attname), ', ')
			FROM pg_attribute WHERE attrelid = c.oid AND attname = ANY (attnames)) a (columns)
		WHERE pubname IN (SELECT unnest(publications) FROM ` + z.shard + `."shardConfig") AND pubname NOT LIKE '%\_metadata\_0'`) {
		name, query, _ := strings.Cut(line, "|")
		var rows []map[string]any
		if err := json.Unmarshal([]byte(z.db.Admin.Value(query)), &rows); err != nil {
			z.t.Fatal(err)
		}
		tables.add(name, rows)
	}
	return tables
}

// Hold takes the replica's write lock. Zero goes on reading its slot, and the replica stands still.
func (z *Zero) Hold() (release func()) {
	z.t.Helper()
	holder := z.sqlite(false, `db.exec("BEGIN IMMEDIATE"); console.log("held"); process.stdin.on("end", () => db.close()).resume()`)
	input, _ := holder.StdinPipe()
	output, _ := holder.StdoutPipe()
	if err := holder.Start(); err != nil {
		z.t.Fatal(err)
	}
	release = sync.OnceFunc(func() {
		_ = input.Close()
		_ = holder.Wait()
	})
	z.t.Cleanup(release)
	if _, err := bufio.NewReader(output).ReadString('\n'); err != nil {
		z.t.Fatalf("lock the replica: %v", err)
	}
	return release
}
