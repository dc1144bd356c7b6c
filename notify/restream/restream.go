// Package restream sends every row of a table through logical replication again,
// unchanged, so that a reader which upserts ends up with the right values. It cannot
// remove a row from a copy.
//
//	restream.go  Run and Finished
//	tables.go    the tables that hold the rows, read by tables.sql
//	refusals.go  why a table cannot be restreamed
//	record.go    how far a restream has come, in shapedrop.restreams
//	walk.go      going through one table
//	pick.go      choosing the next rows, by key
//	batch.go     one short transaction
//	update.go    the UPDATE that changes nothing
//	moved.go     rows that a writer moved past the walk
//	position.go  the position that a reader has to pass
//	lag.go       waiting for slots and standbys
//	estimate.go  a dry run's figures
package restream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
)

// Options adjusts Run. The zero value is fine.
type Options struct {
	// DryRun only estimates the rows and the WAL.
	DryRun bool
	MaxLag Lag
	// Markers, if not nil, are the IDs of committed markers. A restream that began
	// after all of them is enough, so a finished one is not repeated.
	Markers []string
	// Unrecorded neither resumes a restream nor records this one. It is for a caller that
	// could not capture first, and so cannot know what has changed since the last.
	Unrecorded bool
	// Progress is told what is being done or awaited. total is an estimate, or 0.
	Progress func(stage string, rows, total int64)
}

// Result is what a restream did, in this call and in those that it resumed.
type Result struct {
	// Rows leaves out a row that a writer changed, and so sent, just ahead of its
	// batch. WAL is in bytes, and includes what others wrote during the batches.
	Rows, WAL int64
	// Resumed says that an earlier call had done some or all of it.
	Resumed bool
	// A reader that has passed Position was sent every row. A commit that it is sent
	// follows, so it can pass on an idle database. Position is 0 if there were no
	// rows, and nothing has to be awaited.
	Position pglogrepl.LSN
	// Resumable says that the restream is recorded. That takes an install of
	// shapedrop, and the rights of its owner.
	Resumable bool
	// Warnings say what was left out, or could not be watched.
	Warnings []string
}

// Run restreams the table with that OID, with its partitions and inheriting children.
// If it is interrupted, the next call goes on from the last batch. Calls for one table
// take turns. An error that another call would only repeat is a *Refusal.
//
// It opens up to three connections of its own, with the settings of pool.
func Run(ctx context.Context, pool *pgxpool.Pool, table uint32, o Options) (Result, error) {
	// Callers that wait for their turn would otherwise use up the pool that the first one needs.
	own, err := pg.NewPool(pool.Config().ConnConfig, 3)
	if err != nil {
		return Result{}, err
	}
	defer own.Close()
	if o.Progress == nil {
		o.Progress = func(string, int64, int64) {}
	}
	r := &run{Options: o, db: own, walks: map[uint32]*walk{}, throttle: throttle{limit: o.MaxLag}}
	err = r.restream(ctx, table)
	for _, w := range r.walks {
		r.result.Rows, r.result.WAL = r.result.Rows+w.Rows, r.result.WAL+w.WAL
	}
	return r.result, err
}

// run is one call of Run.
type run struct {
	Options
	db       *pgxpool.Pool
	throttle throttle
	walks    map[uint32]*walk
	// sent and total count rows, and written bytes of WAL, over all the walks.
	sent, total, written int64
	result               Result
}

func (r *run) restream(ctx context.Context, root uint32) error {
	tree, err := readTree(ctx, r.db, root)
	if err == nil {
		err = tree.examine(ctx, r.db)
	}
	if err != nil {
		return err
	}
	if !r.Unrecorded {
		if r.result.Resumable, err = hasRecords(ctx, r.db, "INSERT"); err != nil {
			return err
		}
	}
	unseen, err := r.throttle.unseen(ctx, r.db)
	if err != nil {
		return err
	}
	r.result.Warnings = append(tree.leftOut(), unseen...)
	if r.DryRun {
		return r.estimate(ctx, tree)
	}
	for _, t := range tree.sent() {
		r.total += t.Estimate
	}
	// A table may join the tree, leave it or be rewritten while another is being walked.
	for {
		var walks []*walk
		var failure error
		var failed uint32
		walked := false
		for _, t := range tree.sent() {
			if w := r.walks[t.OID]; w == nil || w.Shape != t.Shape {
				r.walks[t.OID], walked = &walk{run: r, table: t, size: firstBatch}, true
				if err := r.walks[t.OID].inTurn(ctx); err != nil {
					failure, failed = fmt.Errorf("restream %s: %w", t.Label, err), t.OID
					break
				}
			}
			walks = append(walks, r.walks[t.OID])
		}
		if !walked {
			if err := r.finish(ctx, walks); !errors.Is(err, errReshaped) {
				return err
			}
		}
		if tree, err = readTree(ctx, r.db, root); err == nil {
			err = tree.refusal(ctx, r.db)
		}
		if err != nil || slices.ContainsFunc(tree.sent(), func(t *table) bool { return t.OID == failed }) {
			return cmp.Or(failure, err)
		}
		delete(r.walks, failed)
	}
}

// Finished reports whether the table has had a whole restream that began after those
// markers had committed, and returns its Result.Position. It only reads.
func Finished(ctx context.Context, db sql.DB, table uint32, markers []string) (position pglogrepl.LSN, ok bool, err error) {
	if ok, err := hasRecords(ctx, db, "SELECT"); !ok {
		return 0, false, err
	}
	tree, err := readTree(ctx, db, table)
	if err != nil || tree.unreachable() != nil {
		return 0, false, err
	}
	for _, t := range tree.sent() {
		found, err := readRecord(ctx, db, t)
		if err != nil || found == nil || found.Stage != finished || !found.covers(markers) {
			return 0, false, err
		}
		position = max(position, found.Position)
	}
	return position, true, nil
}
