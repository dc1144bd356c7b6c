package electric

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"time"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/electric/internal/api"
	"github.com/shapedrop/shapedrop/notify/electric/internal/compare"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// verifyAttempts is how often a shape is read, if each time it is removed or Electric is busy.
const verifyAttempts = 3

var (
	errChangesOnly = errors.New("with log=changes_only it never held the table's rows: name a shape without that")
	errLags        = errors.New("its Electric has not caught up with the database in time: see why it lags, or raise --confirm-timeout")
	errLate        = errors.New("a change arrived after its log was read")
	errMoved       = errors.New("its subquery has moved rows in or out, and such a move cannot be placed in the stream: " +
		"it can be compared only between a purge and the next move")
)

// verification is the comparison of one shape.
type verification struct {
	target     *Target
	options    notify.VerifyOptions
	text       string
	query      url.Values
	definition compare.Definition

	// The rest is from the latest comparison, whose result stands only once it is confirmed.
	log    *api.Log
	read   int64
	moment compare.Moment
	result notify.Copy
	err    error
}

// refusal says why the shape must not be asked for, or is nil.
func (v *verification) refusal(c *catalog.Catalog, table pg.Name) error {
	if v.query.Get("log") == "changes_only" {
		return errChangesOnly
	}
	// Electric publishes each table that a shape reads, with all that is below it, but
	// sets the replica identity of that table alone.
	publication := c.Publication(v.target.stream().Publication)
	for _, read := range c.Tables {
		if read.Name != table && !slices.Contains(v.definition.Sources, read.Table) {
			continue
		}
		published := publication != nil && publication.Members[read.OID].OID != 0
		for _, below := range c.Tables {
			switch {
			case !holds(c, read.Name, below.Name):
			case len(below.ParentOIDs) > 1:
				return fmt.Errorf("it was not asked for: %s inherits from several tables, and Electric crashes on such a table", below.Label)
			case !published && below != read && !below.Partitioned && below.Identity != "f":
				return fmt.Errorf("it was not asked for: Electric would publish %s, and drop every shape at its next update: "+
					"run ALTER TABLE %[1]s REPLICA IDENTITY FULL", below.Label)
			}
		}
	}
	return nil
}

// finish confirms the comparison, and repeats it where that may help.
func (v *verification) finish(ctx context.Context) error {
	for attempt, err := 1, v.err; ; attempt, err = attempt+1, v.compare(ctx, true) {
		if err == nil {
			err = v.confirm(ctx)
		}
		busy, _ := errors.AsType[*notify.RetryError](err)
		switch removed := errors.Is(err, api.ErrRefetch); {
		case removed && attempt == verifyAttempts:
			return errors.New("it kept being removed while it was read: try again")
		case attempt == verifyAttempts, !removed && busy == nil && !errors.Is(err, errLate):
			return err
		case busy != nil:
			v.progress("waiting as Electric asks, to read", 0)
			if err := pg.Sleep(ctx, busy.After); err != nil {
				return err
			}
		}
	}
}

// compare holds the log against a new snapshot of the table. If patient, it first lets
// Electric catch up with that snapshot, which keeps the table's lock for longer.
func (v *verification) compare(ctx context.Context, patient bool) (err error) {
	v.close()
	v.progress("reading", 0)
	if v.log, err = v.target.api.OpenLog(ctx, v.query); err != nil {
		return err
	}
	snapshot, err := compare.Begin(ctx, v.target.db, v.definition, v.options.Timeout)
	if err != nil {
		return err
	}
	defer snapshot.Close(ctx)
	v.moment, v.read = snapshot.Moment, 0
	if err := snapshot.Load(ctx, v.next); err != nil {
		return err
	}
	if patient {
		if err := v.awaitSlot(ctx, v.moment.End); err != nil {
			return err
		}
		if err := snapshot.Load(ctx, v.next); err != nil {
			return err
		}
	}
	v.progress("comparing", 0)
	v.result, err = snapshot.Compare(ctx)
	return err
}

// confirm checks that the log that was compared lacked nothing that the snapshot saw.
func (v *verification) confirm(ctx context.Context) error {
	err := v.awaitSlot(ctx, v.moment.End)
	if err == nil && v.result.State == notify.Differs && v.definition.Sources != nil {
		// A move reaches the log only after the slot has passed its cause, so give it another round.
		var end pg.LSN
		if _, end, err = v.target.positions(ctx); err == nil {
			err = v.awaitSlot(ctx, end)
		}
	}
	for err == nil {
		var m api.Message
		if m, err = v.next(); errors.Is(err, io.EOF) {
			return nil
		} else if err == nil && v.moment.Sees(m) {
			return errLate
		}
	}
	return err
}

func (v *verification) next() (api.Message, error) {
	if v.read++; v.read%1000 == 0 {
		v.progress("reading", v.read)
	}
	m, err := v.log.Next()
	if m.Headers.Event != "" {
		err = errMoved
	}
	return m, err
}

func (v *verification) close() {
	if v.log != nil {
		v.log.Close()
	}
}

// awaitSlot waits until every shape has been given all that committed before end. A
// log's global_last_seen_lsn does not show that: it stands still on a quiet database,
// and passes changes that a shape is still holding back.
func (v *verification) awaitSlot(ctx context.Context, end pg.LSN) error {
	v.progress("waiting for Electric's slot, for", 0)
	limited, cancel := pg.WithTimeout(ctx, v.options.Timeout)
	defer cancel()
	// A slot gets only as far as the WAL is flushed. A commit with an id has that done.
	_, err := v.target.db.Exec(limited, "SELECT pg_catalog.pg_current_xact_id()")
	if err == nil {
		err = pg.Poll(limited, 100*time.Millisecond, func() (bool, error) {
			confirmed, _, err := v.target.positions(limited)
			return confirmed >= end, err
		})
	}
	if err != nil && limited.Err() != nil {
		return errLags
	}
	return err
}

func (v *verification) progress(stage string, rows int64) {
	if v.options.Progress != nil {
		v.options.Progress(stage+" "+v.text, rows, 0)
	}
}
