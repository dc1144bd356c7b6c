package tool

import (
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify"
)

type files map[string]string

func (f files) folder() fstest.MapFS {
	folder := fstest.MapFS{}
	for name, text := range f {
		folder[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return folder
}

func utf16(ascii string) string {
	return "\xff\xfe" + strings.Join(strings.Split(ascii, ""), "\x00") + "\x00"
}

func named(t *testing.T, name string, f files, options Options) Source {
	t.Helper()
	source, err := Named(name, f.folder(), options)
	require.NoError(t, err)
	return source
}

// sent spells what a script sends: "line:SQL" for each batch, in brackets if the tool
// puts a transaction around them all. It leaves out the resets between files.
func sent(s Script) string {
	if s.Fault != nil {
		return fmt.Sprint("fault at ", s.Fault.Line)
	}
	var batches []string
	for _, batch := range s.Batches {
		if !strings.HasPrefix(batch.SQL, "RESET") {
			batches = append(batches, fmt.Sprintf("%d:%s", batch.Line, strings.Join(strings.Fields(batch.SQL+" "+batch.Rows), " ")))
		}
	}
	if s.NoTransaction {
		return strings.Join(batches, " | ")
	}
	return "[" + strings.Join(batches, " | ") + "]"
}

func TestRead(t *testing.T) {
	const (
		journal = "meta/_journal.json"
		a       = `{"tag": "a", "when": 2}`
	)
	entries := func(each ...string) string { return `{"entries": [` + strings.Join(each, ",") + `]}` }
	for _, c := range []struct {
		tool, name string
		files      files
		vars       map[string]string
		// want spells each migration as its version and what it sends, and after "<" what its down half does.
		want, notes []string
		fails       string
	}{
		{tool: "drizzle", name: "the journal decides",
			files: files{journal: entries(`{"tag": "b", "when": 3}`, a), "a.SQL": "x;\ny;" + drizzleBreakpoint + "\nz", "b.sql": "\ufeffw", "c.sql": ""},
			want:  []string{"3 [1:w]", "2 [1:x; y; | 2:z]"},
			notes: []string{"b.sql starts with a byte order mark", "a.SQL is checked, but Drizzle will not run it", "c.sql is not run"}},
		{tool: "drizzle", name: "a conflict in the journal", files: files{journal: "<<<<<<< HEAD"}, fails: "finish its merge"},
		{tool: "drizzle", name: "a lost journal", files: files{"meta/0000_snapshot.json": ""}, fails: "restore it from git"},
		{tool: "drizzle", name: "an entry with no time", files: files{journal: entries(`{"tag": "a"}`)}, fails: "entry 1"},
		{tool: "drizzle", name: "a missing file", files: files{journal: entries(`{"tag": "b", "when": 1}`, a), "a.sql": "x"},
			want: []string{"2 [1:x]"}, fails: "lists b.sql, which is missing"},
		{tool: "drizzle", name: "one time twice", files: files{journal: entries(a, `{"tag": "b", "when": 2}`), "a.sql": "", "b.sql": ""},
			want: []string{"2 [1:]", "2 [1:]"}, fails: "a.sql and b.sql have the same version"},
		{tool: "drizzle", name: "another database", files: files{journal: `{"dialect": "sqlite"}`}, fails: "is for sqlite"},
		{tool: "drizzle", name: "folders", files: files{"1_a/migration.sql": "x", "2_b/up.sql": ""},
			want: []string{"1_a [1:x]"}, notes: []string{"2_b is not run"}},

		{tool: "prisma", name: "whole, unless it cannot be",
			files: files{"10_a/migration.sql": "x;\ny", "10_a/down.sql": "z", "9_b/migration.sql": "x;\nVACUUM", "seed.sql": ""},
			want:  []string{"10_a 1:x; y < 1:z", "9_b 1:x | 2:VACUUM"}, notes: []string{"seed.sql is not run"}},
		{tool: "prisma", name: "a missing file", files: files{"1_a/notes": ""}, fails: "1_a has no migration.sql"},
		{tool: "prisma", name: "the folder above", files: files{"migrations/1_a/migration.sql": ""}, fails: "add /migrations to --dir"},
		{tool: "prisma", name: "another database", files: files{"migration_lock.toml": `provider = "mysql"`}, fails: "is for mysql"},

		{tool: "supabase", name: "transactions", files: files{
			"1_a.sql": "x $$;$$;\ny", "2_b.sql": "x;\nVACUUM;\ny;z", "3_c.sql": "x;BEGIN;y;COMMIT", "4_d.sql": "-- pg-delta: transaction=false\r\nx;y",
		}, want: []string{
			"1 [1:x $$;$$ | 2:y]", "2 0:BEGIN | 1:x | 0:COMMIT | 2:VACUUM | 0:BEGIN | 3:y | 3:z | 0:COMMIT",
			"3 1:x | 1:BEGIN | 1:y | 1:COMMIT", "4 2:x | 2:y",
		}},
		{tool: "supabase", name: "extensions",
			files: files{"1_a.sql": "CREATE EXTENSION IF NOT EXISTS \"pg_net\";DROP EXTENSION pg_cron;\nCREATE EXTENSION vector; CREATE EXTENSION postgis"},
			want:  []string{"1 [2:CREATE EXTENSION vector | 2:CREATE EXTENSION postgis]"}},
		{tool: "supabase", name: "names", files: files{"20210101000000_init.sql": "", "3-a.sql": "x", "b.sql": ""},
			want: []string{"3 [1:x]"}, notes: []string{"3-a.sql is checked, but", "b.sql is not run", "20210101000000_init.sql is not run"}},

		{tool: "sql", name: "order, and the ways down",
			files: files{"10.sql": "x\n-- Down Migration\ny", "9.do.a.sql": "\\echo hi\nCOPY t FROM stdin;\n1;2\n\\.\nx", "9.undo.a.sql": ""},
			want:  []string{"9.do.a 2:COPY t FROM stdin 1;2 | 5:x", "10 1:x < 1:-- Down Migration y"}, notes: []string{"9.undo.a.sql is not run"}},
		{tool: "sql", name: "UTF-16", files: files{"1.sql": utf16("x")}, want: []string{"1 1:"}, fails: "1.sql is in another encoding"},

		{tool: "golang-migrate", name: "halves", files: files{"010_b.up.sql": "x;y", "9_a.up.pgsql": "x", "10_b.down.sql": "z", "11_c.down.sql": "", "12_d.sql": ""},
			want: []string{"9 1:x", "10 1:x;y < 1:z"}, notes: []string{"12_d.sql is not run", "11_c.down.sql is not run"}},
		{tool: "golang-migrate", name: "one version twice", files: files{"01_a.up.sql": "", "1_b.up.sql": ""},
			want: []string{"1 1:", "1 1:"}, fails: "01_a.up.sql and 1_b.up.sql have the same version: renumber"},

		{tool: "dbmate", name: "blocks", files: files{
			"1.sql": "-- why\n-- migrate:up a:b transaction:false\r\nx\n--migrate:down\ny",
			"2.sql": "-- migrate:up\n-- migrate:down\n-- migrate:up transaction:false\n-- migrate:down transaction:false",
		}, want: []string{
			"1 2:-- migrate:up a:b transaction:false x < [4:--migrate:down y]",
			"2 0:BEGIN | 1:-- migrate:up | 0:COMMIT | 3:-- migrate:up transaction:false < 0:BEGIN | 2:-- migrate:down | 0:COMMIT | 4:-- migrate:down transaction:false",
		}, notes: []string{"2.sql has several up blocks"}},
		{tool: "dbmate", name: "faults", files: files{
			"1.sql": "x", "2.sql": "\nx;\n-- migrate:up\n-- migrate:down", "3.sql": "-- migrate:up", "4.sql": "-- migrate:up\n-- migrate:down\n-- migrate:down",
		}, want: []string{"1 fault at 0 < fault at 0", "2 fault at 2 < fault at 2", "3 fault at 1 < fault at 1", "4 fault at 3 < fault at 3"}},

		{tool: "flyway", name: "order", files: files{
			"V1.10__a.sql": "a", "z/V1_09__b.SQL": "b", "U1.9__b.sql": "u", "R__b.sql": "r", "R__a_a.sql": "q", "V2.0__c.java": "", ".old/V3__x.sql": "", "V4_x.sql": "",
		}, want: []string{"1.9 [1:b] < [1:u]", "1.10 [1:a]", "2 []", "R__a a [1:q]", "R__b [1:r]"}, notes: []string{"V4_x.sql is not run"}},
		{tool: "flyway", name: "one version twice", files: files{"V1__a.sql": "", "V1.0__b.sql": ""}, want: []string{"1 []", "1 []"}, fails: "have the same version"},
		{tool: "flyway", name: "baselines", files: files{"B1__a.sql": "old", "B2__a.sql": "b", "V3__a.sql": "v", "B3__a.sql": "new"},
			want: []string{"2 [1:b]", "3 [1:v]"}, notes: []string{"B3__a.sql is not run", "B1__a.sql is not run"}},
		{tool: "flyway", name: "transactions", files: files{
			"V1__a.sql": "VACUUM a;VACUUM b", "V2__a.sql": "x;\nVACUUM", "V3__a.sql": "x;VACUUM", "V3__a.sql.conf": "executeInTransaction = false\r\n",
		}, want: []string{"1 1:VACUUM a | 1:VACUUM b", "2 fault at 2", "3 1:x | 1:VACUUM"}},
		{tool: "flyway", name: "mixed", files: files{"V1__a.sql": "x;VACUUM"}, vars: map[string]string{"flyway:mixed": "true"}, want: []string{"1 1:x | 1:VACUUM"}},
		{tool: "flyway", name: "placeholders", vars: map[string]string{"env": "live"}, files: files{
			"V1__a.sql": "'${ENV}' ${flyway:filename} ${other}", "V2__a.sql": "${env}", "V2__a.sql.conf": "placeholderReplacement=false",
			"V3__a.sql": "x", "V3__a.sql.conf": "shouldExecute=${env}==test", "V4__a.sql": "x", "V4__a.sql.conf": "shouldExecute=${other}==test",
		}, want: []string{"1 [1:'live' V1__a.sql ${other}]", "2 [1:${env}]", "4 [1:x]"}, notes: []string{"V3__a.sql is not run"}},
		{tool: "flyway", name: "callbacks", files: files{
			"V1__a.sql": "v", "R__a.sql": "r", "beforeMigrate.sql": "start", "afterEachMigrate__a.sql": "each", "afterMigrate.sql": "end", "afterClean.sql": "x",
		}, want: []string{"1 [0:start | 1:v | 0:each]", "R__a [1:r | 0:each]", "afterMigrate.sql [1:end]"}},
	} {
		t.Run(c.tool+"/"+c.name, func(t *testing.T) {
			var notes, got []string
			ctx := notify.WithProgress(t.Context(), func(note string) { notes = append(notes, note) })
			migrations, err := named(t, c.tool, c.files, Options{Vars: c.vars}).Read(ctx, c.files.folder())
			if c.fails == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, c.fails)
			}
			for _, m := range migrations {
				if got = append(got, m.Version+" "+sent(m.Up)); m.Down != nil {
					got[len(got)-1] += " < " + sent(*m.Down)
				}
			}
			require.Equal(t, c.want, got)
			require.Len(t, notes, len(c.notes))
			for i, note := range c.notes {
				require.Contains(t, notes[i], note)
			}
		})
	}
}

func TestFlywayKeepsValuesOutOfMessages(t *testing.T) {
	folder := files{"V1__a.sql": "CREATE ROLE r${N} PASSWORD '${app.secret}';\n-- ${missing}"}.folder()
	source := flyway{Vars: map[string]string{"app.secret": "hunter2", "n": "7"}}
	migrations, err := source.Read(t.Context(), folder)
	require.NoError(t, err)
	require.Equal(t, map[int][]string{2: {"missing"}}, migrations[0].Up.Unset)
	require.Equal(t, `r${n} near "${app.secret}"`, source.Redact(`r7 near "hunter2"`, migrations))
}
