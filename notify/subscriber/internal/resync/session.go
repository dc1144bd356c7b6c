package resync

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/link"
)

// Transaction modes.
const (
	readCommitted = "ISOLATION LEVEL READ COMMITTED, READ WRITE"
	readSnapshot  = "ISOLATION LEVEL REPEATABLE READ, READ ONLY"
)

// serverSettings undoes those of session.begin's settings that replication leaves to each
// server. The walsender prints values under them, and the apply worker converts values
// and runs triggers under them.
const serverSettings = `SET LOCAL TimeZone TO DEFAULT; SET LOCAL bytea_output TO DEFAULT;
	SET LOCAL lc_monetary TO DEFAULT; SET LOCAL quote_all_identifiers TO DEFAULT`

type step = func(context.Context) error

// inOrder runs steps until one fails.
func inOrder(ctx context.Context, steps ...step) error {
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// session is a connection to one side. All that it sets and locks ends with a
// transaction, so a pooler may stand in between.
type session struct {
	*pgx.Conn
	server  string
	version int
}

func open(ctx context.Context, server string, config *pgx.ConnConfig) (*session, error) {
	config = config.Copy()
	config.RuntimeParams["application_name"] = "shapedrop resync"
	conn, err := pg.Connect(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("connect to the %s: %w", server, err)
	}
	s := &session{Conn: conn, server: server}
	if s.version, err = pg.Version(ctx, conn); err != nil {
		_ = conn.Close(ctx)
		return nil, err
	}
	return s, nil
}

// connections are those of a job. Each has one duty.
type connections struct {
	// publisher and subscriber stay outside transactions, to read statistics and write fences.
	publisher, subscriber *session
	// locker holds the lock that pauses the publisher's writers. snapshot reads its rows.
	locker, snapshot *session
	// work reads the subscriber's rows, in the one transaction that changes them.
	work *session
}

func (c *connections) open(ctx context.Context, publisher, subscriber *pgx.ConnConfig) (err error) {
	for _, s := range []**session{&c.publisher, &c.locker, &c.snapshot} {
		if *s, err = open(ctx, "publisher", publisher); err != nil {
			return err
		}
	}
	for _, s := range []**session{&c.subscriber, &c.work} {
		if *s, err = open(ctx, "subscriber", subscriber); err != nil {
			return err
		}
	}
	return nil
}

func (c *connections) close(ctx context.Context) {
	ctx, cancel := pg.Detached(ctx, 5*time.Second)
	defer cancel()
	for _, s := range []*session{c.locker, c.snapshot, c.work, c.publisher, c.subscriber} {
		if s != nil {
			_ = s.Close(ctx)
		}
	}
	*c = connections{}
}

func (j *job) link() link.Link {
	return link.Link{Publisher: j.publisher, Subscriber: j.subscriber}
}

// begin is the step that opens a transaction in which equal values have the same text on
// every server, and which waits no longer than patience for a lock. It takes no snapshot.
func (s *session) begin(mode string, patience time.Duration) step {
	statements := []string{
		"BEGIN " + mode, pg.FixedSettings, "SET LOCAL lc_monetary = 'C'",
		// If a policy applies, we want an error and not some of the rows.
		"SET LOCAL row_security = off",
		"SET LOCAL statement_timeout = 0",
		pg.SetTimeout("lock_timeout", patience),
		// The server ends our locks if we hang.
		pg.SetTimeout("idle_in_transaction_session_timeout", patience+time.Minute),
	}
	if s.version >= 17 {
		statements = append(statements, "SET LOCAL transaction_timeout = 0")
	}
	return s.do(statements...)
}

// transact runs steps in a transaction of their own.
func (s *session) transact(ctx context.Context, patience time.Duration, steps ...step) error {
	if err := inOrder(ctx, slices.Insert(steps, 0, s.begin(readCommitted, patience))...); err != nil {
		_ = s.run(ctx, "ROLLBACK")
		return err
	}
	return s.run(ctx, "COMMIT")
}

// run sends statements in one round trip.
func (s *session) run(ctx context.Context, statements ...string) error {
	_, err := s.Exec(ctx, strings.Join(statements, ";\n"))
	return s.wrap(err)
}

// do is the step that runs statements.
func (s *session) do(statements ...string) step {
	return func(ctx context.Context) error { return s.run(ctx, statements...) }
}

// call is the step that calls f with s.
func (s *session) call(f func(context.Context, *session) error) step {
	return func(ctx context.Context) error { return f(ctx, s) }
}

// try runs a statement within a transaction, which survives if it fails.
func (s *session) try(ctx context.Context, statement string) error {
	err := s.run(ctx, "SAVEPOINT try", statement, "RELEASE try")
	if err != nil && !s.IsClosed() {
		return errors.Join(err, s.run(ctx, "ROLLBACK TO try", "RELEASE try"))
	}
	return err
}

// wrap says which server an error came from. It returns nil for nil.
func (s *session) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("on the %s: %w", s.server, err)
}

// collect reads each row of a query into the fields of a T, in order.
func collect[T any](ctx context.Context, s *session, query string, args ...any) ([]T, error) {
	rows, _ := s.Query(ctx, query, args...)
	all, err := pgx.CollectRows(rows, pgx.RowToStructByPos[T])
	return all, s.wrap(err)
}
