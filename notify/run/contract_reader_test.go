package run_test

import (
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/reader"
	"github.com/shapedrop/shapedrop/testutil"
)

func init() { downstreams["reader"] = readerDownstream }

func readerDownstream(t *testing.T) *downstream {
	db := testutil.NewDB(t)
	db.Exec(items + rows + "; CREATE PUBLICATION pub FOR TABLE items")
	feed := testutil.NewSlotReader(t, db, "items", "pub")
	slot, dead := feed.Slot, false
	return &downstream{
		db: db,
		open: func(pool *pgxpool.Pool, idle bool) ([]notify.Target, error) {
			feed.Pause(idle || dead)
			target, err := reader.New(pool, reader.Config{Name: "feed", Slot: slot}, reader.Options{Repair: true})
			return []notify.Target{target}, err
		},
		stale:     func() bool { return !feed.Right() },
		misbehave: func() { slot = "absent" },
		die:       func() { dead = true },
	}
}
