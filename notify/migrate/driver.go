package migrate

import (
	"context"
	dbsql "database/sql"
	"database/sql/driver"
	"errors"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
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
	// open is the transaction that BeginTx began, until it ends.
	open *transaction
}

func (c *conn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	a := c.m.attempt.Load()
	if a != nil && ctx.Value(bookkeeping{}) != nil {
		if c.open != nil {
			c.open.last = true
		} else if inTransaction(c.Conn.Conn()) {
			return nil, errors.New("it leaves a transaction open: end its BEGIN with a COMMIT")
		}
	}
	if a == nil || len(args) > 0 || ctx.Value(bookkeeping{}) != nil {
		return c.Conn.ExecContext(ctx, query, args)
	}
	tag, err := a.statement(ctx, c.Conn.Conn(), query)
	return driver.RowsAffected(tag.RowsAffected()), err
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
	tx, err := c.Conn.Conn().BeginTx(ctx, pgx.TxOptions{BeginQuery: begin + a.begin()})
	if err != nil {
		return nil, err
	}
	c.open = &transaction{ctx: ctx, conn: c, tx: tx, attempt: a, last: !a.file.Go}
	return c.open, nil
}

type transaction struct {
	// ctx is BeginTx's, since database/sql passes none to Commit.
	ctx     context.Context
	conn    *conn
	tx      pgx.Tx
	attempt *attempt
	// last says that it is goose's own, and not one that a Go migration began.
	last bool
}

func (t *transaction) Commit() error {
	t.conn.open = nil
	return t.attempt.commit(t.ctx, t.conn.Conn.Conn(), t.tx, t.last)
}

func (t *transaction) Rollback() error {
	t.conn.open = nil
	// If it fails the connection is closed, which rolls back as well.
	_ = t.tx.Rollback(t.ctx)
	return nil
}
