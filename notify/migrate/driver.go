package migrate

import (
	"context"
	dbsql "database/sql"
	"database/sql/driver"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// goose talks to the database through this driver. A Store would see only a
// migration that succeeds, and only with versioning on; the driver sees every
// statement, commit and failure.

type connector struct {
	driver.Connector
	m *Migrator
}

func newConnector(m *Migrator) connector {
	return connector{stdlib.GetConnector(*m.config), m}
}

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	inner, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return &conn{Conn: inner.(*stdlib.Conn), m: c.m}, nil
}

type conn struct {
	*stdlib.Conn
	m *Migrator
}

func (c *conn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	a := c.m.attempt.Load()
	if a != nil && a.unclosed && ctx.Value(bookkeeping{}) != nil {
		return nil, pg.ErrLeftOpen
	}
	if a != nil && a.transactional && ctx.Value(versionRow{}) != nil && canCommit(c.Conn.Conn()) {
		a.queueVersion(query, args)
		return driver.ResultNoRows, nil
	}
	if a == nil || len(args) > 0 || ctx.Value(bookkeeping{}) != nil {
		return c.Conn.ExecContext(ctx, query, c.described(ctx, args))
	}
	tag, err := a.statement(ctx, c.Conn.Conn(), query)
	if !a.file.Go && !a.transactional {
		a.unclosed = canCommit(c.Conn.Conn())
	}
	return driver.RowsAffected(tag.RowsAffected()), err
}

func (c *conn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	return c.Conn.QueryContext(ctx, query, c.described(ctx, args))
}

// described has the server say what types a Go migration's arguments need, as
// it does under goose. Otherwise a []byte would not do for a jsonb. That takes
// two round trips, which a pooler keeps together only in a transaction.
func (c *conn) described(ctx context.Context, args []driver.NamedValue) []driver.NamedValue {
	if len(args) == 0 || c.m.attempt.Load() == nil || ctx.Value(bookkeeping{}) != nil ||
		c.m.pooled && !canCommit(c.Conn.Conn()) {
		return args
	}
	return append([]driver.NamedValue{{Value: pgx.QueryExecModeDescribeExec}}, args...)
}

// IsValid has a connection closed as soon as it is given back with a transaction
// open, whose locks would otherwise be held while the targets purge.
func (c *conn) IsValid() bool {
	return !c.Conn.Conn().IsClosed() && !pg.InTransaction(c.Conn.Conn())
}

func (c *conn) BeginTx(ctx context.Context, options driver.TxOptions) (driver.Tx, error) {
	a := c.m.attempt.Load()
	if a == nil || options.ReadOnly {
		return c.Conn.BeginTx(ctx, options)
	}
	begin := "BEGIN"
	if level := dbsql.IsolationLevel(options.Isolation); level != dbsql.LevelDefault {
		begin += " ISOLATION LEVEL " + strings.Replace(level.String(), "Snapshot", "Repeatable Read", 1)
	}
	if _, err := c.Conn.Conn().Exec(ctx, begin+a.begin()); err != nil {
		return nil, err
	}
	// goose holds one connection throughout, and begins its transaction on that.
	// A Go migration that begins its own has had to take another.
	last := c.m.db.Stats().InUse == 1
	if last {
		a.transactional = true
	}
	return &transaction{ctx: ctx, conn: c.Conn.Conn(), attempt: a, last: last}, nil
}

type transaction struct {
	// ctx is BeginTx's, since database/sql passes none to Commit.
	ctx     context.Context
	conn    *pgx.Conn
	attempt *attempt
	// last says that it is goose's own, and not one that a Go migration began.
	last bool
}

func (t *transaction) Commit() error {
	return t.attempt.commit(t.ctx, t.conn, t.last)
}

func (t *transaction) Rollback() error {
	rollBack(t.ctx, t.conn)
	return nil
}
