package demo

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/sql/scratch"
)

// steps holds what the steps of the demo share.
type steps struct {
	out   io.Writer
	url   string
	db    *pgx.Conn
	cache *cache
}

// createShop makes a database, and returns a URL that connects as its owner, who
// is no superuser.
func createShop(ctx context.Context, server *scratch.Server) (string, error) {
	admin, err := pgx.Connect(ctx, server.URL("postgres"))
	if err != nil {
		return "", err
	}
	defer admin.Close(ctx)
	password := rand.Text()
	for _, statement := range []string{
		"CREATE ROLE app LOGIN REPLICATION PASSWORD '" + password + "'",
		"CREATE DATABASE shop OWNER app",
	} {
		if _, err := admin.Exec(ctx, statement); err != nil {
			return "", err
		}
	}
	address, err := url.Parse(server.URL("shop"))
	if err != nil {
		return "", err
	}
	address.User = url.UserPassword("app", password)
	return address.String(), nil
}

func (s *steps) say(format string, args ...any) { fmt.Fprintf(s.out, format+"\n", args...) }

// quote shows text, indented, after an empty line.
func (s *steps) quote(text string) {
	s.say("\n    %s", strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n    "))
}

// run shows SQL and runs it.
func (s *steps) run(ctx context.Context, sql string) error {
	s.quote(sql)
	_, err := s.db.Exec(ctx, sql)
	return err
}

// migrate runs program's "up" on one file. The user's own settings stay out of
// it, or the demo's marker could reach their real database or targets.
func (s *steps) migrate(ctx context.Context, program, name, text string) (err error) {
	dir, err := os.MkdirTemp("", "shapedrop-demo-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
		return err
	}
	s.quote("$ cat " + name + "\n" + text)

	up := exec.CommandContext(ctx, program, "up", "--webhook", s.cache.url+"/purge")
	up.Dir = dir
	up.Env = []string{"DATABASE_URL=" + s.url, "SHAPEDROP_WEBHOOK_SECRET=" + s.cache.secret}
	output, err := up.CombinedOutput()
	s.quote("$ shapedrop " + strings.Join(up.Args[1:], " ") + "\n" + string(output))
	if err != nil {
		// Not wrapped: that run's exit code is not the demo's.
		return errors.New("shapedrop up failed: " + err.Error())
	}
	return nil
}

// compare shows the table beside what the cache serves, and returns how many
// rows the cache has that the table does not.
func (s *steps) compare(ctx context.Context) (stale int, err error) {
	var stored rows
	if err := s.db.QueryRow(ctx, selectRows).Scan(&stored); err != nil {
		return 0, err
	}
	served, err := s.cache.read(ctx)
	if err != nil {
		return 0, fmt.Errorf("the cache stopped following %s: %w", table, err)
	}
	for sku, price := range stored {
		if served[sku] != price {
			return 0, fmt.Errorf("the cache was not sent the row %s", sku)
		}
	}

	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	fmt.Fprintln(columns, "sku\tin Postgres\tfrom the cache")
	for _, sku := range slices.Sorted(maps.Keys(served)) {
		if price, ok := stored[sku]; ok {
			fmt.Fprintf(columns, "%s\t%s\t%s\n", sku, price, served[sku])
		} else {
			fmt.Fprintf(columns, "%s\t(gone)\t%s  <- stale\n", sku, served[sku])
			stale++
		}
	}
	err = columns.Flush()
	s.quote(text.String())
	return stale, err
}
