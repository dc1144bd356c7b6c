package pg

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shapedrop/shapedrop/sql"
)

// StallTimeout is how long a quick query may go unanswered before its connection
// counts as stalled.
const StallTimeout = 10 * time.Second

var errStalled = errors.New("stalled")

// Promptly runs queries that db should answer at once, and ends them after
// StallTimeout. What silences one connection, such as a failover or a firewall,
// silences those beside it. So a pool then drops them all, and the next caller does
// not wait again for each.
func Promptly(ctx context.Context, db sql.DB, queries func(context.Context) error) error {
	return within(ctx, StallTimeout, db, queries)
}

func within(ctx context.Context, timeout time.Duration, db sql.DB, queries func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, errStalled)
	defer cancel()
	err := queries(ctx)
	if pool, ok := db.(*pgxpool.Pool); ok && err != nil && errors.Is(context.Cause(ctx), errStalled) {
		pool.Reset()
	}
	return err
}
