package tool

import (
	"context"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// supabase is the Supabase CLI. A version is the digits that a name starts with.
type supabase Options

var (
	supabaseNames = naming{
		exact:   regexp.MustCompile(`^\d+_.*\.sql$`),
		meant:   regexp.MustCompile(`(?i)^(\d+)[-_ ].*\.sql$`),
		example: "20240131120000_create_users.sql",
	}
	supabaseOldInit = regexp.MustCompile(`^\d{14}_init\.sql$`)

	// supabaseExtensions are those that a stock Postgres lacks, or keeps for a
	// superuser, and that give no table a column type, an index or a default that
	// supabase.sql does not stand in for. Statements about them are left out.
	supabaseExtensions = []string{
		"http", "hypopg", "index_advisor", "pg_cron", "pg_graphql", "pg_jsonschema", "pg_net", "pg_repack", "pg_stat_monitor",
		"pg_stat_statements", "pg_tle", "pgaudit", "pgjwt", "pgmq", "pgsodium", "pgtap", "plpgsql_check", "supabase_vault", "wrappers",
	}
)

func (s supabase) table() historyTable {
	// Supabase's own services keep tables of this name in other schemas.
	return historyTable{given: s.Table, usual: "supabase_migrations.schema_migrations", fixed: true}
}

func (s supabase) About() About {
	return About{
		Name: "supabase", Platform: supabasePlatform,
		HistoryTable: s.table().create("version text PRIMARY KEY, statements text[], name text"),
		OptOut:       "Make -- pg-delta: transaction=false the first line of the file, and take the statement out of any BEGIN.",
		OutOfOrder:   "supabase db push refuses to run it, unless it is given --include-all.",
	}
}

func (supabase) Read(ctx context.Context, folder fs.FS) ([]Migration, error) {
	r := &reader{ctx: ctx, folder: folder, tool: "Supabase", dropsMark: true}
	files, _ := r.list(".")
	var migrations []Migration
	for i, parts := range r.match(files, supabaseNames) {
		// The CLI once wrote the platform's own schema to such a file.
		if i == 0 && supabaseOldInit.MatchString(parts[0]) && parts[1] < "20211209000000" {
			r.note("%s is not run: Supabase passes over a first migration called init from before 9 December 2021", parts[0])
			continue
		}
		migrations = append(migrations, Migration{Version: parts[1], Up: r.script(parts[0], splitSupabase)})
	}
	return r.done(migrations, renumber)
}

// splitSupabase sends each statement by itself, in these transactions:
//
//	the file                                        transactions
//	opts out in its first line, or has its own      none of the CLI's
//	has statements that cannot run in one           one for each run of the others
//	any other                                       one
func splitSupabase(s *Script) {
	all := slices.DeleteFunc(statements(s.SQL), needsSupabaseExtension)
	firstLine, _, _ := strings.Cut(s.SQL, "\n")
	alone := func(s statement) bool { return s.refusesTransaction() || s.Starts("cluster") }
	s.Batches = []Batch{{SQL: "RESET ALL"}}
	s.NoTransaction = strings.TrimSuffix(firstLine, "\r") == "-- pg-delta: transaction=false" ||
		slices.ContainsFunc(all, func(s statement) bool { return s.Starts("begin|commit|end|abort", "start|prepare transaction") })
	if s.NoTransaction || !slices.ContainsFunc(all, alone) {
		s.Batches = append(s.Batches, batchesOf(all)...)
		return
	}
	s.NoTransaction = true
	for i := slices.IndexFunc(all, alone); i >= 0; i = slices.IndexFunc(all, alone) {
		s.Batches = append(append(s.Batches, inTransaction(batchesOf(all[:i])...)...), all[i].batch)
		all = all[i+1:]
	}
	s.Batches = append(s.Batches, inTransaction(batchesOf(all)...)...)
}

func needsSupabaseExtension(s statement) bool {
	if s.Starts("create|alter|drop extension", "comment on extension") {
		name := s.After("extension").Skip("if not exists").Skip("if exists")
		return slices.Contains(supabaseExtensions, name.Name()) && !name.Has(",")
	}
	return s.Starts("security label for") && s.After("for").Name() == "pgsodium"
}

func (s supabase) History(ctx context.Context, conn *pgx.Conn, _ []Migration) (History, error) {
	return readVersions(ctx, conn, s.table())
}
