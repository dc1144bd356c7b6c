// Package demo shows the problem and its cure on a throwaway Postgres. Nothing
// in it is staged: it fails if the cache does not go wrong, or is not put right.
package demo

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/sql/scratch"
)

const (
	createTable = "CREATE TABLE products (sku text PRIMARY KEY, price numeric);\n"

	setUp = createTable +
		"INSERT INTO products VALUES ('kettle', 30), ('teapot', 18);\n" +
		"CREATE PUBLICATION cache FOR TABLE products;"

	recreate = "-- +goose Up\nDROP TABLE products;\n" + createTable +
		"ALTER PUBLICATION cache ADD TABLE products;\n" +
		"INSERT INTO products VALUES ('blender', 6000), ('whisk', 700);"
)

// Run plays the demo on out. program is the shapedrop binary, which it runs as
// a user would. It leaves nothing behind, also when ctx is cancelled.
func Run(ctx context.Context, out io.Writer, program string, progress func(string)) (err error) {
	server, err := scratch.Start(ctx, scratch.Options{Progress: progress})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Stop()) }()

	s := &steps{out: out, program: program}
	if s.dir, err = os.MkdirTemp("", "shapedrop-demo-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(s.dir)) }()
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
	for _, step := range []func(context.Context) error{s.rowsAreStreamed, s.aRewriteIsNot, s.aRestreamMendsIt, s.aWebhookPurgesADrop} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	s.say("\nNext, on your own database: shapedrop doctor --db URL")
	return nil
}

func (s *steps) rowsAreStreamed(ctx context.Context) error {
	if err := s.shapedrop(ctx, "install"); err != nil {
		return err
	}
	s.say("\n   Row changes reach the cache by themselves.")
	if err := s.run(ctx, "UPDATE products SET price = 25 WHERE sku = 'kettle';"); err != nil {
		return err
	}
	return s.compare(ctx, true)
}

func (s *steps) aRewriteIsNot(ctx context.Context) error {
	s.say("\n2. Prices become cents. Postgres rewrites every row, and streams none of them.")
	if err := s.run(ctx, "ALTER TABLE products ALTER price TYPE numeric USING price * 100;"); err != nil {
		return err
	}
	return s.compare(ctx, false)
}

func (s *steps) aRestreamMendsIt(ctx context.Context) error {
	s.say("\n3. shapedrop finds the change, and sends the rows down the cache's slot again.")
	if err := s.shapedrop(ctx, "reconcile", "--reader", slot, "--repair"); err != nil {
		return err
	}
	if err := s.compare(ctx, true); err != nil {
		return err
	}
	s.say("\n   The same copy is right again, and the cache needed no code for that.")
	return nil
}

func (s *steps) aWebhookPurgesADrop(ctx context.Context) error {
	s.say("\n4. A DROP is not streamed either, and sending rows cannot take any away.\n" +
		"   So this goose migration has the cache's webhook copy the table afresh.")
	const name = "001_recreate_products.sql"
	if err := os.WriteFile(filepath.Join(s.dir, name), []byte(recreate), 0o600); err != nil {
		return err
	}
	s.quote("$ cat " + name + "\n" + recreate)
	if err := s.shapedrop(ctx, "up", "--webhook", slot+"="+s.cache.url+"/purge"); err != nil {
		return err
	}
	return s.compare(ctx, true)
}
