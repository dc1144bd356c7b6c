package resync

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/link"
	"github.com/shapedrop/shapedrop/sql"
)

// SQLSTATEs that a resync acts on.
const (
	uniqueViolation       = "23505"
	exclusionViolation    = "23P01"
	deadlockDetected      = "40P01"
	insufficientPrivilege = "42501"
	lockNotAvailable      = "55P03"
	queryCanceled         = "57014"
)

// session is a connection to one side. All that it sets and locks ends with a
// transaction, so a pooler may stand in between.
type session struct {
	*pgx.Conn
	side    string
	version int
}

func open(ctx context.Context, side string, config *pgx.ConnConfig) (*session, error) {
	config = sql.OwnSettings(config)
	config.DefaultQueryExecMode = pgx.QueryExecModeExec
	config.RuntimeParams["application_name"] = "shapedrop resync"
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("connect to the %s: %w", side, err)
	}
	s := &session{Conn: conn, side: side}
	if s.version, err = pg.Version(ctx, conn); err != nil {
		_ = conn.Close(ctx)
		return nil, err
	}
	return s, nil
}

// connections are those of a job. Each has one duty.
type connections struct {
	// publisher and subscriber stay outside transactions, to look and to fence.
	publisher, subscriber *session
	// gate pauses the publisher's writers, and snapshot reads its rows.
	gate, snapshot *session
	// work reads the subscriber's rows, in the one transaction that changes them.
	work *session
}

func (c *connections) open(ctx context.Context, publisher, subscriber *pgx.ConnConfig) (err error) {
	for _, s := range []**session{&c.publisher, &c.gate, &c.snapshot} {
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
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	for _, s := range []*session{c.gate, c.snapshot, c.work, c.publisher, c.subscriber} {
		if s != nil {
			_ = s.Close(ctx)
		}
	}
}

func (j *job) link() link.Link {
	return link.Link{Publisher: j.publisher, Subscriber: j.subscriber}
}

// begin opens a transaction in which values read back as they were written,
// whatever the role's or the database's settings, and which waits no longer than
// patience for a lock. It takes no snapshot.
func (s *session) begin(ctx context.Context, mode string, patience time.Duration) error {
	statements := []string{
		"BEGIN " + mode,
		"SET LOCAL search_path = pg_catalog, pg_temp",
		"SET LOCAL DateStyle = 'ISO, YMD'",
		"SET LOCAL IntervalStyle = postgres",
		"SET LOCAL extra_float_digits = 3",
		"SET LOCAL array_nulls = on",
		"SET LOCAL xmloption = content",
		// An error, should a policy apply, rather than some of the rows.
		"SET LOCAL row_security = off",
		"SET LOCAL statement_timeout = 0",
		// Compiling our queries costs more than it saves.
		"SET LOCAL jit = off",
		setTimeout("lock_timeout", patience),
		// The server ends our locks if we hang.
		setTimeout("idle_in_transaction_session_timeout", patience+time.Minute),
	}
	if s.version >= 17 {
		statements = append(statements, "SET LOCAL transaction_timeout = 0")
	}
	return s.run(ctx, statements...)
}

// transact runs f in a transaction of its own.
func (s *session) transact(ctx context.Context, patience time.Duration, f func() error) error {
	if err := s.begin(ctx, "ISOLATION LEVEL READ COMMITTED, READ WRITE", patience); err != nil {
		return err
	}
	if err := f(); err != nil {
		_ = s.run(ctx, "ROLLBACK")
		return err
	}
	return s.run(ctx, "COMMIT")
}

// run sends statements in one round trip.
func (s *session) run(ctx context.Context, statements ...string) error {
	if _, err := s.Exec(ctx, strings.Join(statements, ";\n")); err != nil {
		return s.blame(err)
	}
	return nil
}

// try runs a statement within a transaction, which survives if it fails.
func (s *session) try(ctx context.Context, statement string) error {
	err := s.run(ctx, "SAVEPOINT try", statement, "RELEASE try")
	if err != nil && !s.IsClosed() {
		return errors.Join(err, s.run(ctx, "ROLLBACK TO try", "RELEASE try"))
	}
	return err
}

func (s *session) blame(err error) error {
	return fmt.Errorf("on the %s: %w", s.side, err)
}

// setTimeout keeps within the setting's range, in which 0 would mean for ever.
func setTimeout(setting string, d time.Duration) string {
	return fmt.Sprintf("SET LOCAL %s = %d", setting, min(max(d.Milliseconds(), 1), math.MaxInt32))
}

func hasCode(err error, codes ...string) bool {
	var pgErr *pgconn.PgError
	return errors.As(err, &pgErr) && slices.Contains(codes, pgErr.Code)
}

func ident(parts ...string) string { return pgx.Identifier(parts).Sanitize() }

func idents(names []string) string {
	return list(names, func(name string) string { return ident(name) })
}

// literal quotes text, whatever standard_conforming_strings is.
func literal(text string) string {
	return "E'" + strings.NewReplacer(`\`, `\\`, `'`, `''`).Replace(text) + "'"
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
