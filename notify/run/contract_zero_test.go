//go:build tools && linux

package run_test

import (
	"net/http"
	"net/http/httptest"
	"reflect"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/zero"
	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/realzero"
)

func init() { downstreams["zero"] = zeroDownstream }

func zeroDownstream(t *testing.T) *downstream {
	testutil.Slow(t)
	if !realzero.Isolate(t) {
		return nil
	}
	db := realzero.NewDB(t)
	db.Exec(items + rows + "; CREATE PUBLICATION pub FOR TABLE items")
	cache := realzero.Start(t, db, realzero.Options{Triggers: true, Publications: []string{"pub"}})
	indiscreet := httptest.NewServer(http.HandlerFunc(echoRequest))
	t.Cleanup(indiscreet.Close)
	address := cache.URL
	return &downstream{
		db: db,
		open: func(pool *pgxpool.Pool, idle bool) ([]notify.Target, error) {
			targets, err := zero.New(pool, []zero.Config{{Name: "zero", URL: address + "?token=proxy-token", Password: realzero.Password}},
				zero.Options{Repair: !idle, AllowReload: !idle})
			if err != nil {
				return nil, err
			}
			return []notify.Target{targets[0]}, nil
		},
		stale:     func() bool { return !reflect.DeepEqual(cache.Replica(), cache.Published()) },
		misbehave: func() { address = indiscreet.URL },
		die:       cache.Stop,
		secrets:   []string{realzero.Password, "proxy-token"},
	}
}
