// Package demo shows the problem and its cure on a throwaway Postgres. Nothing
// in it is staged: it fails if the cache does not go stale, or is not purged.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/sql/scratch"
)

const (
	createTable = "CREATE TABLE products (sku text PRIMARY KEY, price numeric);\n"

	setUp = createTable +
		"INSERT INTO products VALUES ('kettle', 30), ('teapot', 18);\n" +
		"CREATE PUBLICATION cache FOR TABLE products;"

	recreate = "DROP TABLE products;\n" + createTable + "ALTER PUBLICATION cache ADD TABLE products;\n"
)

// Run plays the demo on out. program is the shapedrop binary, which it runs as
// a user would. It leaves nothing behind, also when ctx is cancelled.
func Run(ctx context.Context, out io.Writer, program string, progress func(string)) (err error) {
	server, err := scratch.Start(ctx, scratch.Options{Progress: progress})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Stop()) }()

	s := &steps{out: out}
	if s.url, err = createShop(ctx, server); err != nil {
		return err
	}
	if s.db, err = pgx.Connect(ctx, s.url); err != nil {
		return err
	}
	defer s.db.Close(ctx)

	s.say("1. A cache follows a table by logical replication, on a throwaway Postgres.")
	if err := s.run(ctx, setUp); err != nil {
		return err
	}
	if s.cache, err = startCache(ctx, s.url); err != nil {
		return err
	}
	defer s.cache.close()
	if err := s.rowsAreStreamed(ctx); err != nil {
		return err
	}
	if err := s.dropIsNot(ctx); err != nil {
		return err
	}
	return s.shapedropPurges(ctx, program)
}

func (s *steps) rowsAreStreamed(ctx context.Context) error {
	s.say("\n   Row changes reach it by themselves.")
	if err := s.run(ctx, "UPDATE products SET price = 25 WHERE sku = 'kettle';"); err != nil {
		return err
	}
	_, err := s.compare(ctx)
	return err
}

func (s *steps) dropIsNot(ctx context.Context) error {
	s.say("\n2. The table is dropped and recreated, without shapedrop.")
	if err := s.run(ctx, recreate+"INSERT INTO products VALUES ('toaster', 45);"); err != nil {
		return err
	}
	stale, err := s.compare(ctx)
	if err != nil {
		return err
	}
	if stale == 0 {
		return errors.New("the cache should have kept the dropped rows, and did not")
	}
	s.say("\n   Postgres streamed the INSERT but not the DROP. The cache serves %d rows\n"+
		"   that no longer exist, and nothing will ever tell it.", stale)
	return nil
}

func (s *steps) shapedropPurges(ctx context.Context, program string) error {
	s.say("\n3. The same change as a goose migration, through shapedrop.")
	migration := "-- +goose Up\n" + recreate + "INSERT INTO products VALUES ('blender', 60), ('whisk', 7);"
	if err := s.migrate(ctx, program, "001_recreate_products.sql", migration); err != nil {
		return err
	}
	markers := s.cache.markers()
	if len(markers) == 0 {
		return errors.New("shapedrop up succeeded, but no marker reached the cache")
	}
	s.say("\n   The cache's webhook got the marker, and copied the table afresh.")
	for _, marker := range markers {
		lsn := "none, as no slot could be opened in time"
		if marker.LSN != nil {
			lsn = *marker.LSN
		}
		s.quote(fmt.Sprintf("marker  %s\ntable   %s.%s, %s\nLSN     %s", marker.ID, marker.Schema, marker.Table, marker.Kind, lsn))
	}
	stale, err := s.compare(ctx)
	if err != nil {
		return err
	}
	if stale > 0 {
		return fmt.Errorf("the cache still serves %d stale rows after its purge", stale)
	}
	s.say("\n   The cache is right again, and was before shapedrop exited 0.")
	s.say("\nNext, on your own database: shapedrop doctor --db URL")
	return nil
}
