package demo

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/sql/scratch"
)

// steps holds what the steps of the demo share.
type steps struct {
	out io.Writer
	// program is run in dir.
	program, dir string
	url          string
	db           *pgx.Conn
	cache        *cache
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

// shapedrop runs the program, while the cache goes on reading its slot. The user's own
// settings stay out of it, or the demo's markers could reach their real database or targets.
func (s *steps) shapedrop(ctx context.Context, args ...string) error {
	command := exec.CommandContext(ctx, s.program, args...)
	command.Dir = s.dir
	command.Env = []string{"DATABASE_URL=" + s.url, "SHAPEDROP_WEBHOOK_SECRET=" + s.cache.secret}
	var (
		reading sync.WaitGroup
		ended   atomic.Bool
	)
	reading.Go(func() {
		for ; !ended.Load(); time.Sleep(20 * time.Millisecond) {
			// A read that fails here fails again in compare.
			_, _ = s.cache.read(ctx)
		}
	})
	output, err := command.CombinedOutput()
	ended.Store(true)
	reading.Wait()
	s.quote("$ shapedrop " + strings.Join(args, " ") + "\n" + string(output))
	if err != nil {
		// Not wrapped: that run's exit code is not the demo's.
		return errors.New("shapedrop " + args[0] + " failed: " + err.Error())
	}
	return nil
}

// compare shows the table beside what the cache serves, and fails unless the two are as expected.
func (s *steps) compare(ctx context.Context, wantEqual bool) error {
	var stored rows
	if err := s.db.QueryRow(ctx, selectRows).Scan(&stored); err != nil {
		return err
	}
	served, err := s.cache.read(ctx)
	if err != nil {
		return fmt.Errorf("the cache stopped following %s: %w", table, err)
	}
	text := "sku       in Postgres   from the cache"
	for _, sku := range slices.Sorted(maps.Keys(served)) {
		text += fmt.Sprintf("\n%-9s %-13s %s", sku, cmp.Or(stored[sku], "(gone)"), served[sku])
		if stored[sku] != served[sku] {
			text += "  <- wrong"
		}
	}
	s.quote(text)
	if equal := maps.Equal(stored, served); equal && !wantEqual {
		return errors.New("the cache should have gone wrong, and did not")
	} else if !equal && wantEqual {
		return errors.New("the cache should equal the table, and does not")
	}
	return nil
}
