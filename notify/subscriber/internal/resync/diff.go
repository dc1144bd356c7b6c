package resync

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// progressEvery is the number of rows between two reports.
const progressEvery = 4096

// copy streams the rows that may differ into temporary tables on the subscriber.
func (j *job) copy(ctx context.Context) error {
	j.report("copying", 0)
	if err := j.work.run(ctx, pg.SetTimeout("lock_timeout", j.Timeout)); err != nil {
		return err
	}
	if j.plan.converts {
		if err := inOrder(ctx, j.snapshot.do(serverSettings), j.work.do(serverSettings)); err != nil {
			return err
		}
	}
	for _, t := range j.plan.differing() {
		if j.plan.uncopyable != nil {
			return j.plan.uncopyable
		}
		// Rows that have to be converted cannot be picked by their hashes.
		if t.mayDiffer = "true"; j.plan.converts {
			t.onPublisher.filter = t.serverFilter
		} else if len(t.differing) < hashRanges/2 {
			// Hashing every row again costs about as much as copying half of them.
			t.mayDiffer = t.inDifferingRanges()
		}
		if err := j.copyTable(ctx, t); err != nil {
			return fmt.Errorf("copy %s: %w", t, err)
		}
	}
	// From here on we hold back neither vacuum nor DDL on the publisher.
	if err := j.snapshot.run(ctx, "COMMIT"); err != nil {
		return err
	}
	j.report("comparing", j.counts.Rows)
	// A hash table that outgrows the processor's cache costs more than it saves.
	return j.work.run(ctx, "SET LOCAL work_mem = '8MB'")
}

func (j *job) copyTable(ctx context.Context, t *table) error {
	// This table has the subscriber's types, so values are converted as the worker
	// converts them, and an unchanged row ends up with the very same bytes.
	err := j.work.run(ctx, fmt.Sprintf("CREATE TABLE %s AS SELECT %s FROM %s WITH NO DATA",
		t.incoming, list(t.published, func(c column) string { return pg.Ident(c.Name) + " AS " + c.TempName }), t.onSubscriber.from))
	if err != nil {
		return err
	}
	query := fmt.Sprintf("SELECT %s FROM %s WHERE (%s) AND %s",
		pg.Idents(t.SentColumns), t.onPublisher.from, t.onPublisher.filter, t.mayDiffer)
	// The binary format is faster, where it is sure to give the same values as text.
	format := " (FORMAT binary)"
	if slices.ContainsFunc(t.SentColumns, func(name string) bool { return t.sendFunction(name) == "" }) {
		format = " (FORMAT text)"
	}

	reader, writer := io.Pipe()
	var sending errgroup.Group
	sending.Go(func() error {
		buffer := progressWriter{bufio.NewWriterSize(writer, 64_000), j}
		_, err := j.snapshot.PgConn().CopyTo(ctx, buffer, "COPY ("+query+") TO STDOUT"+format)
		if err == nil {
			err = buffer.Flush()
		}
		writer.CloseWithError(err)
		return err
	})
	_, err = j.work.PgConn().CopyFrom(ctx, reader, "COPY "+t.incoming+" FROM STDIN"+format)
	_ = reader.Close()
	// Either side's failure fails the other. A closed pipe shows that the subscriber's came first.
	if sendErr := sending.Wait(); sendErr != nil && (err == nil || !errors.Is(sendErr, io.ErrClosedPipe)) {
		return j.snapshot.wrap(sendErr)
	}
	return j.work.wrap(err)
}

// progressWriter reports progress. COPY sends each row as one message, so each Write is a row.
type progressWriter struct {
	*bufio.Writer
	job *job
}

func (w progressWriter) Write(row []byte) (int, error) {
	if w.job.copied++; w.job.copied%progressEvery == 0 {
		w.job.report("copying", w.job.copied)
	}
	return w.Writer.Write(row)
}

// diff joins the copied rows with the subscriber's. Each row of t.diff is then a change to make:
//
//	change  rel, tid (the subscriber's row)  wanted  c0, c1… (the publisher's values)
//	insert  NULL                             true    set
//	update  set                              true    set
//	delete  set                              false   NULL
func (j *job) diff(ctx context.Context, t *table) error {
	query := t.diffByKey()
	if len(t.key) == 0 {
		query = t.diffAsMultiset()
	}
	if err := j.work.run(ctx, "CREATE TABLE "+t.diff+" AS "+query, "DROP TABLE "+t.incoming, "ANALYZE "+t.diff+" (tid, wanted)"); err != nil {
		return err
	}
	err := j.work.QueryRow(ctx, `
		SELECT count(*) FILTER (WHERE tid IS NULL), count(*) FILTER (WHERE tid IS NOT NULL AND wanted),
		       count(*) FILTER (WHERE NOT wanted) FROM `+t.diff).Scan(&t.inserts, &t.updates, &t.deletes)
	if err != nil || !j.readOnly || len(t.key) == 0 {
		return j.work.wrap(err)
	}
	return j.sampleDiff(ctx, t)
}

func (j *job) sampleDiff(ctx context.Context, t *table) error {
	key := each(t.key, func(name string) string {
		return fmt.Sprintf("coalesce(%s, %s)", incoming(*t.column(name)), stored(*t.column(name)))
	})
	samples, err := collect[Sample](ctx, j.work, fmt.Sprintf(`
		SELECT CASE WHEN s.tid IS NULL THEN '%s' WHEN s.wanted THEN '%s' ELSE '%s' END, NULL::text[], %s
		FROM (SELECT * FROM %s LIMIT %d) s LEFT JOIN %s t ON %s`,
		missing, wrong, extra, keyText(key), t.diff, 3*maxSamples, t.onSubscriber.from, sameRow))
	for _, s := range samples {
		j.sample(t, s.State, s.Values)
	}
	return err
}

// subscriberRows is SQL for the subscriber's rows that the copied ones are compared with.
func (t *table) subscriberRows() string {
	return fmt.Sprintf("(SELECT tableoid, ctid, %s FROM %s WHERE %s)", pg.Idents(t.SentColumns), t.onSubscriber.from, t.mayDiffer)
}

func (t *table) diffByKey() string {
	var matches []string
	for i, name := range t.key {
		matches = append(matches, stored(*t.column(name))+" "+t.equals[i]+" "+incoming(*t.column(name)))
	}
	return fmt.Sprintf(`
		SELECT t.tableoid AS rel, t.ctid AS tid, s.ctid IS NOT NULL AS wanted, s.*
		FROM %s t FULL JOIN %s s ON %s
		WHERE t.ctid IS NULL OR s.ctid IS NULL OR %s`,
		t.subscriberRows(), t.incoming, strings.Join(matches, " AND "), differ(t.published))
}

// diffAsMultiset pairs the nth copy of a row with its nth copy on the other side.
func (t *table) diffAsMultiset() string {
	return fmt.Sprintf(`
		SELECT t.rel, t.tid, s.nth IS NOT NULL AS wanted, %[1]s
		FROM (SELECT *, row_number() OVER (PARTITION BY image) AS nth
		      FROM (SELECT t.tableoid AS rel, t.ctid AS tid, ROW(%[2]s)::text COLLATE "C" AS image FROM %[3]s t) t) t
		FULL JOIN (SELECT *, row_number() OVER (PARTITION BY image) AS nth
		           FROM (SELECT s.*, ROW(%[1]s)::text COLLATE "C" AS image FROM %[4]s s) s) s USING (image, nth)
		WHERE t.nth IS NULL OR s.nth IS NULL`,
		list(t.published, incoming), list(t.published, stored), t.subscriberRows(), t.incoming)
}

// differ is SQL for whether t and s differ in columns. Comparing stored images
// works for types with no equality, such as json, and tells 1.0 from 1.00. The
// casts keep the parser from comparing column by column.
func differ(columns []column) string {
	return fmt.Sprintf("ROW(%s)::record *<> ROW(%s)::record", list(columns, stored), list(columns, incoming))
}

func stored(c column) string   { return "t." + pg.Ident(c.Name) }
func incoming(c column) string { return "s." + c.TempName }
