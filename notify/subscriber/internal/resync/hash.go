package resync

import (
	"context"
	"fmt"
	"math/big"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"golang.org/x/sync/errgroup"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// Each server hashes its own rows, and sends back a count and a sum for each
// range of hash values. Only the rows of ranges that disagree are looked at again.
//
// The ranges are of the hash and not of the key, because two servers need not
// sort a key alike, and a table need not have one. A wrong row makes two ranges
// disagree, its own and that of the right row, so both rows are found.
const (
	hashRanges = 1024
	// stepPages is how much of a table one query reads: 64 MB with default pages.
	stepPages = 8192
)

// A digest sums up one side's rows. Unlike XOR, a sum notices a doubled row.
type digest struct {
	rows   int64
	counts [hashRanges]int64
	sums   [hashRanges]big.Int
}

// differing returns the ranges in which two digests disagree.
func (d *digest) differing(other *digest) []int {
	var ranges []int
	for i := range hashRanges {
		if d.counts[i] != other.counts[i] || d.sums[i].Cmp(&other.sums[i]) != 0 {
			ranges = append(ranges, i)
		}
	}
	return ranges
}

// sendFunctions holds the types whose binary form means the same on any server, and the
// function that gives it. That form takes half the time of their text to make.
var sendFunctions = map[uint32]string{
	pgtype.BoolOID: "boolsend", pgtype.Int2OID: "int2send", pgtype.Int4OID: "int4send", pgtype.Int8OID: "int8send",
	pgtype.NumericOID: "numeric_send", pgtype.UUIDOID: "uuid_send", pgtype.ByteaOID: "byteasend",
	pgtype.TextOID: "textsend", pgtype.VarcharOID: "varcharsend", pgtype.BPCharOID: "bpcharsend",
	pgtype.DateOID: "date_send", pgtype.TimeOID: "time_send", pgtype.TimestampOID: "timestamp_send",
	pgtype.TimestamptzOID: "timestamptz_send", pgtype.JSONOID: "json_send", pgtype.JSONBOID: "jsonb_send",
}

// sendFunction returns that function for a published column, if both sides have its type.
func (t *table) sendFunction(name string) string {
	if oid := t.Column(name).TypeOID; oid == t.column(name).Type {
		return sendFunctions[oid]
	}
	return ""
}

// hashOf is SQL for a hash of the columns as the stream would carry them. A type's
// own hash function will not do: numeric's ignores the sign.
//
// An array's hash is a weighted sum of its elements' hashes, so a sum of such hashes
// would not change if two rows swapped a value. Hence it only seeds an outer hash.
func (t *table) hashOf(columns []string) string {
	var binary, text []string
	for _, name := range columns {
		if send := t.sendFunction(name); send != "" {
			binary = append(binary, send+"("+pg.Ident(name)+")")
		} else {
			text = append(text, name)
		}
	}
	rest := "''"
	if len(text) > 0 {
		rest = "ROW(" + pg.Idents(text) + ")::text"
	}
	return fmt.Sprintf(`hashtextextended(%s COLLATE "C", hash_array_extended(ARRAY[%s]::bytea[], %d) # %[3]d)`,
		rest, strings.Join(binary, ", "), t.seed)
}

// inDifferingRanges is SQL for whether a row may differ. It needs the settings of
// session.begin.
func (t *table) inDifferingRanges() string {
	return fmt.Sprintf("(%s & %d) = ANY ('{%s}'::int8[])", t.hashOf(t.SentColumns), hashRanges-1, list(t.differing, strconv.Itoa))
}

// hash finds the ranges in which each table differs.
func (j *job) hash(ctx context.Context) error {
	j.report("hashing", 0)
	for _, t := range j.plan.tables {
		digests, err := t.digest(ctx, func(rows int64) { j.report("hashing", j.counts.Rows+rows) }, t.onPublisher, t.onSubscriber)
		if err != nil {
			return err
		}
		t.sent, t.differing = digests[0], digests[0].differing(digests[1])
		j.counts.Rows += t.sent.rows
	}
	return nil
}

// digest reads the sides at the same time. They go in steps, so that there is
// progress to report and neither sits idle in its transaction for long.
func (t *table) digest(ctx context.Context, progress func(rows int64), sides ...side) ([]*digest, error) {
	digests, pages, steps := make([]*digest, len(sides)), make([]int64, len(sides)), int64(1)
	for i, s := range sides {
		err := s.reader.QueryRow(ctx, `SELECT max(pg_relation_size(oid)) / current_setting('block_size')::int
			FROM `+withPartitions+` t (oid)`, []uint32{s.oid}).Scan(&pages[i])
		if err != nil {
			return nil, s.reader.wrap(err)
		}
		digests[i], steps = &digest{}, max(steps, pages[i]/stepPages+1)
	}
	for n := range steps {
		var reading errgroup.Group
		for i, s := range sides {
			s.filter = "(" + s.filter + ")"
			if n > 0 {
				s.filter += fmt.Sprintf(" AND ctid >= '(%d,0)'", pages[i]*n/steps)
			}
			if n < steps-1 {
				s.filter += fmt.Sprintf(" AND ctid < '(%d,0)'", pages[i]*(n+1)/steps)
			}
			reading.Go(func() error { return digests[i].add(ctx, s, t.hashOf(t.SentColumns)) })
		}
		if err := reading.Wait(); err != nil {
			return nil, fmt.Errorf("hash %s: %w", t, err)
		}
		progress(digests[0].rows)
	}
	return digests, nil
}

func (d *digest) add(ctx context.Context, s side, hash string) error {
	// The planner expects as many groups as rows, and would sort them.
	if err := s.reader.run(ctx, "SET LOCAL enable_sort = off"); err != nil {
		return err
	}
	// OFFSET keeps the hash from being worked out twice.
	rows, _ := s.reader.Query(ctx, fmt.Sprintf(`
		SELECT hash & %d, count(*), sum(hash)::text FROM (SELECT %s FROM %s WHERE %s OFFSET 0) hashed (hash) GROUP BY 1`,
		hashRanges-1, hash, s.from, s.filter))
	var at, count int64
	var text string
	_, err := pgx.ForEachRow(rows, []any{&at, &count, &text}, func() error {
		var sum big.Int
		err := sum.UnmarshalText([]byte(text))
		d.sums[at].Add(&d.sums[at], &sum)
		d.counts[at] += count
		d.rows += count
		return err
	})
	if err != nil {
		return s.reader.wrap(err)
	}
	return s.reader.run(ctx, "SET LOCAL enable_sort TO DEFAULT")
}
