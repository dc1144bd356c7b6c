package subscriber

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/subscriber/internal/resync"
)

// ResyncOptions adjusts Resync. The zero value is fine.
type ResyncOptions = resync.Options

// ResyncProgress says how far a Resync has come.
type ResyncProgress = resync.Progress

// ResyncCounts is what Resync changed on the subscriber, or a dry run would have.
type ResyncCounts = resync.Counts

// Resync makes one table on one subscriber equal to what the publisher sends it,
// while replication goes on. It applies only the differences, in one transaction,
// and pauses the table's writers on the publisher for some milliseconds.
//
// It opens three connections to the publisher and two to the subscriber. If it
// fails or is killed, no row has changed, or all have, and a rerun finishes.
func Resync(ctx context.Context, publisher, subscriber *pgx.ConnConfig, schema, table string, options ResyncOptions) (ResyncCounts, error) {
	return resync.Run(ctx, publisher, subscriber, schema, table, options)
}
