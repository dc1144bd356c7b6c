package resync

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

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
	// Rows that have to be converted cannot be picked by their hashes.
	convert := !j.plan.sameFormat()
	if convert {
		if err := errors.Join(j.snapshot.useServerSettings(ctx), j.work.useServerSettings(ctx)); err != nil {
			return err
		}
	}
	var copied int64
	for _, t := range j.plan.differing() {
		t.mayDiffer = "true"
		if convert {
			t.filter = t.serverFilter
		} else if len(t.differing) < hashRanges/2 {
			// Hashing every row again costs about as much as copying half of them.
			t.mayDiffer = t.inDifferingRanges()
		}
		if err := j.copyTable(ctx, t, &copied); err != nil {
			return err
		}
	}
	// From here on we hold back neither vacuum nor DDL on the publisher.
	return j.snapshot.run(ctx, "COMMIT")
}

func (j *job) copyTable(ctx context.Context, t *table, copied *int64) error {
	if t.uncopyable != nil {
		return t.uncopyable
	}
	// This table has the subscriber's types, so values are converted as the worker
	// converts them, and an unchanged row ends up with the very same bytes.
	err := j.work.run(ctx, fmt.Sprintf("CREATE TABLE %s AS SELECT %s FROM %s WITH NO DATA",
		t.incoming, list(t.published(), func(c column) string { return pg.Ident(c.Name) + " AS " + c.TempName }), t.onSubscriber))
	if err != nil {
		return err
	}
	query := fmt.Sprintf("SELECT %s FROM %s WHERE (%s) AND %s", pg.Idents(t.SentColumns), t.onPublisher, t.filter, t.mayDiffer)
	format := " (FORMAT text)"
	if t.binary() {
		format = " (FORMAT binary)"
	}

	reader, writer := io.Pipe()
	sent := make(chan error, 1)
	go func() {
		buffer := &progressWriter{Writer: bufio.NewWriterSize(writer, 64_000), job: j, rows: copied}
		_, err := j.snapshot.PgConn().CopyTo(ctx, buffer, "COPY ("+query+") TO STDOUT"+format)
		if err == nil {
			err = buffer.Flush()
		}
		// Send the error before closing the pipe, so that it is there once CopyFrom fails of it.
		sent <- err
		writer.CloseWithError(err)
	}()
	_, err = j.work.PgConn().CopyFrom(ctx, reader, "COPY "+t.incoming+" FROM STDIN"+format)
	select {
	case sendErr := <-sent:
		if sendErr != nil {
			return fmt.Errorf("copy %s: %w", t, j.snapshot.wrap(sendErr))
		}
	default:
		_ = reader.Close()
		<-sent
	}
	if err != nil {
		return fmt.Errorf("copy %s: %w", t, j.work.wrap(err))
	}
	return nil
}

// binary reports whether the faster format is sure to give the same values as text.
func (t *table) binary() bool {
	return !slices.ContainsFunc(t.SentColumns, func(name string) bool { return t.sendFunction(name) == "" })
}

// progressWriter reports progress. COPY sends each row as one message, so each Write is a row.
type progressWriter struct {
	*bufio.Writer
	job  *job
	rows *int64
}

func (m *progressWriter) Write(row []byte) (int, error) {
	if *m.rows++; *m.rows%progressEvery == 0 {
		m.job.report("copying", *m.rows)
	}
	return m.Writer.Write(row)
}
