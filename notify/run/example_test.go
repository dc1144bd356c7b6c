package run_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"testing/fstest"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/migrate"
	"github.com/shapedrop/shapedrop/notify/run"
	"github.com/shapedrop/shapedrop/notify/webhook"
	"github.com/shapedrop/shapedrop/sql/scratch"
)

// What "shapedrop up --webhook URL" does, from a Go program.
func Example() {
	ctx := context.Background()
	server, err := scratch.Start(ctx, scratch.Options{})
	orPanic(err)
	defer func() { orPanic(server.Stop()) }()
	config, err := pgx.ParseConfig(server.URL("postgres"))
	orPanic(err)
	cache := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer cache.Close()

	database, err := run.Open(config, run.Options{Targets: func(*pgxpool.Pool) ([]notify.Target, error) {
		target, err := webhook.New(webhook.Config{Name: "cache", URL: cache.URL})
		return []notify.Target{target}, err
	}})
	orPanic(err)
	defer database.Close()

	up := database.NewRun()
	_, failure := up.Migrate(ctx, migrate.Options{FS: fstest.MapFS{
		"1_orders.sql": {Data: []byte("-- +goose Up\nCREATE TABLE orders (id int PRIMARY KEY, total int);")},
		"2_cents.sql":  {Data: []byte("-- +goose Up\nALTER TABLE orders ALTER total TYPE int USING total * 100;")},
	}}, (*migrate.Migrator).Up)
	// Confirm also after a failure: earlier migrations have committed.
	report, err := up.Confirm(ctx, failure)
	orPanic(err)

	for _, marker := range report.Migrations[1].Markers {
		fmt.Println(marker.Table, marker.Kind)
	}
	fmt.Println("confirmed:", report.Confirmed())
	// Output:
	// orders rewritten
	// confirmed: true
}

func orPanic(err error) {
	if err != nil {
		log.Panic(err)
	}
}
