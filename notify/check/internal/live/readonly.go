package live

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// readOnly is the only way in which check opens a real database. Its settings
// end with the transaction, so a pooler's next client does not inherit them.
func readOnly(ctx context.Context, config *pgx.ConnConfig, read func(*pgx.Conn) error) error {
	conn, err := pg.Connect(ctx, config)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	if _, err := conn.Exec(ctx, `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
		SET LOCAL lock_timeout = '2s'; SET LOCAL statement_timeout = '60s'`); err != nil {
		return err
	}
	if err := read(conn); err != nil {
		return err
	}
	_, err = conn.Exec(ctx, "ROLLBACK")
	return err
}

// optional reads a value that can be done without, and reports whether the server
// allowed it. A refusal or a lock timeout leaves the transaction usable.
func optional(ctx context.Context, conn *pgx.Conn, query string, value any) (bool, error) {
	if _, err := conn.Exec(ctx, "SAVEPOINT optional"); err != nil {
		return false, err
	}
	err := conn.QueryRow(ctx, query).Scan(value)
	if pg.ServerError(err) != nil {
		_, err = conn.Exec(ctx, "ROLLBACK TO optional")
		return false, err
	}
	return err == nil, err
}

// Cluster identifies a server, whatever address it was reached by.
type Cluster struct {
	// system is shared by a primary and its standbys. It is 0 where the role
	// may not read it.
	system  int64
	started time.Time
	standby bool
}

// ReadCluster identifies the server that config reaches.
func ReadCluster(ctx context.Context, config *pgx.ConnConfig) (cluster Cluster, err error) {
	err = readOnly(ctx, config, func(conn *pgx.Conn) error { return cluster.read(ctx, conn) })
	return cluster, err
}

func (c *Cluster) read(ctx context.Context, conn *pgx.Conn) error {
	err := conn.QueryRow(ctx, "SELECT pg_postmaster_start_time(), pg_is_in_recovery()").Scan(&c.started, &c.standby)
	if err != nil {
		return err
	}
	_, err = optional(ctx, conn, "SELECT system_identifier FROM pg_control_system()", &c.system)
	return err
}

// MayBe reports whether the two are one cluster, or one is a physical copy of the
// other. Where that cannot be ruled out, it says that they are.
func (c Cluster) MayBe(other Cluster) bool {
	if c.system != 0 && other.system != 0 {
		return c.system == other.system
	}
	return c.started.Equal(other.started) || c.standby || other.standby
}
