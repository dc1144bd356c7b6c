package run_test

import (
	"net/http"
	"net/url"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/powersync"
	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/powersyncstandin"
)

func init() { downstreams["powersync"] = powerSyncDownstream }

func powerSyncDownstream(t *testing.T) *downstream {
	db := testutil.NewDB(t)
	db.Exec(items + rows)
	standIn := powersyncstandin.Start(t, db)
	standIn.Sync("items")
	var controls powersyncstandin.Controls
	return &downstream{
		db: db,
		open: func(pool *pgxpool.Pool, idle bool) ([]notify.Target, error) {
			controls.Lagging = idle
			standIn.Set(controls)
			config := powersync.Config{URL: standIn.URL + "?key=proxy-token", Token: standIn.Token}
			target, err := powersync.New(pool, config, powersync.Options{Repair: true, AllowReload: true})
			return []notify.Target{target}, err
		},
		stale: func() bool { return !standIn.Right("items") },
		misbehave: func() {
			controls.Intercept = func(w http.ResponseWriter, r *http.Request, _ http.Handler) { echoRequest(w, r) }
		},
		die:     func() { controls.Stopped = true },
		secrets: []string{standIn.Token, url.QueryEscape(standIn.Token), "proxy-token"},
	}
}
