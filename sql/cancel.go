package sql

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
)

const (
	// cancelGrace lets a short statement end by itself.
	cancelGrace = 20 * time.Millisecond
	// cancelTransit keeps a request that has been acknowledged, but has yet to
	// reach its backend, from hitting the next statement.
	cancelTransit = 100 * time.Millisecond
)

// CancelOnServer has config's connections ask the server to cancel a statement
// whose context ends. Hanging up would leave it running, with its locks. They
// hang up only if the server has not answered within patience.
func CancelOnServer(config *pgx.ConnConfig, patience time.Duration) {
	config.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
		return &canceller{conn: conn, patience: patience}
	}
}

// canceller differs from pgconn.CancelRequestContextWatcherHandler in that it
// finishes a request once it has begun. That one drops the request's
// connection when the statement ends first, which crashes PgBouncer 1.18.
type canceller struct {
	conn     *pgconn.PgConn
	patience time.Duration

	request *time.Timer
	sent    chan struct{}
}

func (c *canceller) HandleCancel(ended context.Context) {
	deadline := time.Now().Add(c.patience)
	_ = c.conn.Conn().SetDeadline(deadline)
	c.sent = make(chan struct{})
	c.request = time.AfterFunc(cancelGrace, func() {
		defer close(c.sent)
		ctx, cancel := context.WithDeadline(context.WithoutCancel(ended), deadline)
		defer cancel()
		_ = c.conn.CancelRequest(ctx) // failing that, the deadline ends the statement's wait
		time.Sleep(cancelTransit)
	})
}

func (c *canceller) HandleUnwatchAfterCancel() {
	if !c.request.Stop() {
		<-c.sent
	}
	_ = c.conn.Conn().SetDeadline(time.Time{})
}
