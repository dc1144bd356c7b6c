package zero

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/internal/mend"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
)

// layout is the version of the shard's schema in Zero 1.11. A later Zero records
// the oldest version whose code can still use its tables.
const layout = 30

// state is Zero and the database, at one moment.
type state struct {
	eventTriggers bool
	publications  []string
	// generation is the position of the snapshot that the replica was copied from.
	generation pg.LSN
	// told is what Zero has been told of the published tables, and tables is how they are.
	told   schema
	tables *mend.ZeroTables
	// now is past every commit that these show.
	now pg.LSN
}

// schema is Zero's own description of the published tables.
type schema struct{ Tables []toldTable }

type toldTable struct {
	OID          uint32
	Schema, Name string
	Columns      map[string]toldColumn
	PrimaryKey   []string
	Publications map[string]struct{}
}

type toldColumn struct {
	Pos     int
	TypeOID uint32
	NotNull bool
}

func (s schema) table(oid uint32) *toldTable {
	if i := slices.IndexFunc(s.Tables, func(t toldTable) bool { return t.OID == oid }); i >= 0 {
		return &s.Tables[i]
	}
	return nil
}

var errBetweenReplicas = errors.New("the change database is for no replica of this database: " +
	"Zero is copying every table afresh, or its ZERO_CHANGE_DB is another database, to be named with --zero-change-db")

// find reads the state, and checks that the URL is this Zero's.
func (t *Target) find(ctx context.Context) (*state, error) {
	s := &state{}
	if err := pg.Promptly(ctx, t.mender.Pool, func(ctx context.Context) error { return t.readConfig(ctx, s) }); err != nil {
		return nil, t.explain(err)
	}
	if err := t.identify(ctx); err != nil {
		return nil, err
	}
	log, err := t.readLog(ctx)
	if err != nil {
		return nil, err
	}
	// One snapshot, or a migration in between would pass for one that Zero was not told of.
	err = pgx.BeginTxFunc(ctx, t.mender.Pool, pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}, func(tx pgx.Tx) error {
		err := tx.QueryRow(ctx, `
			SELECT "initialSchema", pg_catalog.pg_current_wal_insert_lsn()::text FROM `+t.own("replicas")+`
			WHERE generation = $1 AND "initialSchema" IS NOT NULL LIMIT 1`, log.generation).Scan(&s.told, &s.now)
		if errors.Is(err, pgx.ErrNoRows) {
			return errBetweenReplicas
		}
		if err == nil && s.eventTriggers {
			s.told, err = readTold(ctx, tx, t.shard)
		}
		if err == nil {
			s.tables, err = mend.ReadZeroTables(ctx, tx, s.publications)
		}
		return err
	})
	if err != nil {
		return nil, t.explain(err)
	}
	s.generation, _, err = parseWatermark(log.generation)
	return s, err
}

// own spells the name of a table in the shard's schema.
func (t *Target) own(table string) string { return pg.Name{Schema: t.shard, Table: table}.String() }

func (t *Target) readConfig(ctx context.Context, s *state) error {
	var shards []string
	if err := t.mender.Pool.QueryRow(ctx, `SELECT ARRAY(
		SELECT nspname::text FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
		WHERE relname = 'shardConfig' ORDER BY 1)`).Scan(&shards); err != nil {
		return err
	}
	if what := "this database has no schema " + t.shard + " of Zero's"; len(shards) == 0 {
		return mend.Unfit(what, "start Zero on it, or pass its ZERO_UPSTREAM_DB as --db")
	} else if !slices.Contains(shards, t.shard) {
		return mend.Unfit(what+", only "+display.Names("schema", shards), "pass its ZERO_APP_ID as --zero-app-id")
	}
	var version, oldest int
	if err := t.mender.Pool.QueryRow(ctx, `SELECT "schemaVersion", "minSafeVersion" FROM `+t.own("versionHistory")).Scan(&version, &oldest); err != nil {
		return err
	}
	if what := fmt.Sprintf("Zero's schema %s is at version %d, and shapedrop knows version %d, that of Zero 1.11", t.shard, version, layout); version < layout {
		return mend.Unfit(what, "upgrade Zero")
	} else if oldest > layout {
		return mend.Unfit(what, "upgrade shapedrop")
	}
	var mayMigrate bool
	err := t.mender.Pool.QueryRow(ctx, `SELECT "ddlDetection", publications, pg_catalog.has_table_privilege($1::text, 'UPDATE') FROM `+t.own("shardConfig"),
		t.own("publishedSchema")).Scan(&s.eventTriggers, &s.publications, &mayMigrate)
	if err == nil && s.eventTriggers && !mayMigrate {
		return t.lacksGrants()
	}
	return err
}

// readTold reads what a Zero's event triggers have last put in the stream.
func readTold(ctx context.Context, db sql.DB, shard string) (told schema, err error) {
	err = db.QueryRow(ctx, `SELECT current FROM `+pg.Name{Schema: shard, Table: "publishedSchema"}.String()).Scan(&told)
	return told, err
}

// changeLog is how far Zero has stored the stream, in its change database.
type changeLog struct {
	generation, watermark string
	halted                bool
	// backfilling names the tables that it has yet to finish copying.
	backfilling []string
}

func (t *Target) readLog(ctx context.Context) (log changeLog, err error) {
	// Zero writes the watermark and a backfill's row in one transaction, so one statement reads both.
	err = pg.Promptly(ctx, t.changeDB, func(ctx context.Context) error {
		return t.changeDB.QueryRow(ctx, fmt.Sprintf(`
			SELECT "replicaVersion", "lastWatermark", "resetRequired" IS TRUE,
			       ARRAY(SELECT DISTINCT pg_catalog.format('%%I.%%I', schema, "table") FROM %[1]s.backfilling)
			FROM %[1]s."replicationState", %[1]s."replicationConfig"`, pg.Ident(t.shard+"/cdc"))).
			Scan(&log.generation, &log.watermark, &log.halted, &log.backfilling)
	})
	switch {
	case err == nil:
		return log, nil
	case errors.Is(err, pgx.ErrNoRows):
		return log, errBetweenReplicas
	case pg.HasCode(err, pg.UndefinedTable, pg.InvalidSchemaName):
		return log, mend.Unfit("Zero's schema "+display.Name(t.shard+"/cdc")+" is not in the change database", "pass its ZERO_CHANGE_DB as --zero-change-db")
	case pg.HasCode(err, pg.InsufficientPrivilege):
		return log, mend.Unfit("role "+roleOf(t.changeDB)+" may not read Zero's change database", "there, as Zero's role, run "+t.changeLogGrants())
	}
	return log, fmt.Errorf("read Zero's change database: %w", err)
}

// explain adds the next step to an error in reading the shard's schema.
func (t *Target) explain(err error) error {
	if pg.HasCode(err, pg.InsufficientPrivilege) {
		return t.lacksGrants()
	} else if pg.ServerError(err) != nil {
		return fmt.Errorf("read Zero's schema %s: %w", t.shard, err)
	}
	return err
}

// lacksGrants gives all the grants at once. Zero's event triggers run with the
// rights of whoever runs the DDL, so without those on publishedSchema that fails.
func (t *Target) lacksGrants() error {
	role := roleOf(t.mender.Pool)
	grants := []string{
		fmt.Sprintf("GRANT USAGE ON SCHEMA %s TO %s", pg.Ident(t.shard), role),
		fmt.Sprintf("GRANT SELECT, UPDATE ON %s TO %s", t.own("publishedSchema"), role),
		fmt.Sprintf("GRANT SELECT ON %s, %s, %s TO %s", t.own("shardConfig"), t.own("replicas"), t.own("versionHistory"), role),
	}
	if t.changeDB == t.mender.Pool {
		grants = append(grants, t.changeLogGrants())
	}
	return mend.Unfit("role "+role+" lacks rights in Zero's schema, which shapedrop and Zero's event triggers need",
		"as Zero's role, run "+strings.Join(grants, "; "))
}

func (t *Target) changeLogGrants() string {
	return fmt.Sprintf(`GRANT USAGE ON SCHEMA %[1]s TO %[2]s; GRANT SELECT ON %[1]s."replicationState", %[1]s."replicationConfig", %[1]s.backfilling TO %[2]s`,
		pg.Ident(t.shard+"/cdc"), roleOf(t.changeDB))
}

func roleOf(pool *pgxpool.Pool) string { return pg.Ident(pool.Config().ConnConfig.User) }
