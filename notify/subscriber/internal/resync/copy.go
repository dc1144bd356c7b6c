package resync

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
)

// progressEvery is the number of rows between two reports.
const progressEvery = 4096

// copy streams the rows that may differ into temporary tables on the subscriber.
func (j *job) copy(ctx context.Context) error {
	j.report("copying", 0)
	if err := j.work.run(ctx, setTimeout("lock_timeout", j.Timeout)); err != nil {
		return err
	}
	// Rows that have to be converted cannot be picked by their hashes.
	alike := j.plan.alike()
	if !alike {
		if err := errors.Join(j.snapshot.spellAsWorker(ctx), j.work.spellAsWorker(ctx)); err != nil {
			return err
		}
	}
	var copied int64
	for _, t := range j.plan.differing() {
		// Hashing every row again costs about as much as copying half of them.
		if t.staged = "true"; alike && len(t.differing) < hashRanges/2 {
			t.staged = t.inDifferingRanges()
		}
		if err := j.copyTable(ctx, t, &copied); err != nil {
			return err
		}
	}
	// From here on we hold back neither vacuum nor DDL on the publisher.
	return j.snapshot.run(ctx, "COMMIT")
}

func (j *job) copyTable(ctx context.Context, t *table, copied *int64) error {
	if t.unstageable != nil {
		return t.unstageable
	}
	// The stage has the subscriber's types, so values are converted as the worker
	// converts them, and an unchanged row ends up with the very same bytes.
	err := j.work.run(ctx, fmt.Sprintf("CREATE TABLE %s AS SELECT %s FROM %s WITH NO DATA",
		t.stage, list(t.published(), func(c column) string { return ident(c.Name) + " AS " + c.Staged }), t.target))
	if err != nil {
		return err
	}
	source, _ := j.sides(t)
	query := fmt.Sprintf("SELECT %s FROM %s WHERE %s AND %s", idents(t.SentColumns), source.from, source.filter, t.staged)
	format := " (FORMAT text)"
	if t.binary() {
		format = " (FORMAT binary)"
	}

	reader, writer := io.Pipe()
	sent := make(chan error, 1)
	go func() {
		buffer := &meter{Writer: bufio.NewWriterSize(writer, 64_000), job: j, rows: copied}
		_, err := j.snapshot.PgConn().CopyTo(ctx, buffer, "COPY ("+query+") TO STDOUT"+format)
		if err == nil {
			err = buffer.Flush()
		}
		// The error goes first, so that it is there when it is the cause.
		sent <- err
		writer.CloseWithError(err)
	}()
	_, err = j.work.PgConn().CopyFrom(ctx, reader, "COPY "+t.stage+" FROM STDIN"+format)
	select {
	case sendErr := <-sent:
		if sendErr != nil {
			return fmt.Errorf("copy %s: %w", t, j.snapshot.blame(sendErr))
		}
	default:
		_ = reader.Close()
		<-sent
	}
	if err != nil {
		return fmt.Errorf("copy %s: %w", t, j.work.blame(err))
	}
	return nil
}

// binary reports whether the faster format is sure to give the same values as text.
func (t *table) binary() bool {
	return !slices.ContainsFunc(t.SentColumns, func(name string) bool { return t.sender(name) == "" })
}

// meter reports progress. Postgres sends a row a message, and so a Write.
type meter struct {
	*bufio.Writer
	job  *job
	rows *int64
}

func (m *meter) Write(row []byte) (int, error) {
	if *m.rows++; *m.rows%progressEvery == 0 {
		m.job.report("copying", *m.rows)
	}
	return m.Writer.Write(row)
}
