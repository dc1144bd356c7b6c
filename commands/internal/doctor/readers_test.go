package doctor

import (
	"context"
	"errors"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/run"
	"github.com/shapedrop/shapedrop/testutil"
)

// slotTarget does nothing but name its slot.
type slotTarget struct {
	notify.Target
	slot string
	err  error
}

func (s slotTarget) Name() string                            { return "feed" }
func (s slotTarget) Slots(context.Context) ([]string, error) { return []string{s.slot}, s.err }

func TestSlotsWithoutATarget(t *testing.T) {
	t.Parallel()
	db := install(t, testutil.NewDB(t))
	db.Exec("SELECT pg_create_logical_replication_slot('feed', 'test_decoding')")
	given := func(target slotTarget) Options {
		return Options{Database: open(t, db, run.Options{
			Targets: func(*pgxpool.Pool) ([]notify.Target, error) { return []notify.Target{target}, nil },
		})}
	}
	requireOnly(t, findings(t, db, given(slotTarget{slot: "another"})), "^warning: readers: .* slot feed, .* => pass --reader feed$")
	requireOnly(t, findings(t, db, given(slotTarget{slot: "feed"})))
	requireOnly(t, findings(t, db, given(slotTarget{slot: "feed", err: errors.New("it is down")})), "^warning: readers: cannot tell .*: it is down")
}
