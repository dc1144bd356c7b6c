package restream

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/sql"
)

// The bytes of WAL that a row takes besides its values.
const (
	// rowOverhead is a record for the lock, one for the update, and one for leaving a full page.
	rowOverhead = 56 + 80 + 56
	// indexOverhead is one index entry's record, and its share of page splits.
	indexOverhead = 56
	// sampledPages is how much of a table is read. A smaller table's rows are counted exactly.
	sampledPages = 4096
)

// estimate fills in the result of a dry run. It expects every page to be logged whole
// once, as after a checkpoint, each row to be locked first, and none to find room on its own page.
func (r *run) estimate(ctx context.Context, tree tree) error {
	for _, t := range tree.sent() {
		err := pgx.BeginTxFunc(ctx, r.db, pgx.TxOptions{AccessMode: pgx.ReadOnly}, func(db pgx.Tx) error {
			if _, err := db.Exec(ctx, sql.OwnSettingsLocally()+"; "+scanSettings); err != nil {
				return err
			}
			committed, err := r.committed(ctx, db, t)
			if err != nil {
				return err
			}
			found, resumes, err := r.earlier(ctx, db, t, committed)
			if err != nil {
				return err
			}
			rows, wal, err := t.estimate(ctx, db)
			if resumes {
				left := max(rows-found.Rows, 0)
				if found.Stage != walking {
					left = 0
				}
				rows, wal, r.result.Resumed = left, int64(float64(wal)*float64(left)/float64(max(rows, 1))), true
			}
			r.result.Rows, r.result.WAL = r.result.Rows+rows, r.result.WAL+wal
			return err
		})
		if err != nil {
			return fmt.Errorf("estimate the restream of %s: %w", t.Label, err)
		}
	}
	return nil
}

func (t *table) estimate(ctx context.Context, db sql.DB) (rows, wal int64, err error) {
	var share, fixed, values, indexes, indexBytes, pageBytes float64
	var full, images bool
	if err := db.QueryRow(ctx, fmt.Sprintf(`
		SELECT least(1, %d.0 / greatest(%s, 1))::float8, relreplident = 'f', current_setting('full_page_writes')::bool,
		       (SELECT coalesce(sum(attlen), 0) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND attlen > 0 AND NOT attisdropped),
		       (SELECT count(*) FROM pg_index WHERE indrelid = c.oid), pg_catalog.pg_indexes_size(oid), pg_catalog.pg_table_size(oid)
		FROM pg_class c WHERE oid = $1::oid`, sampledPages, t.pages()), t.OID).Scan(&share, &full, &images, &fixed, &indexes, &indexBytes, &pageBytes); err != nil {
		return 0, 0, err
	}
	var count float64
	if err := db.QueryRow(ctx, fmt.Sprintf("SELECT count(*), coalesce(sum(%s), 0) FROM ONLY %s TABLESAMPLE pg_catalog.system (%g)",
		t.bytes(), t, 100*share)).Scan(&count, &values); err != nil {
		return 0, 0, err
	}
	count /= share
	values = values/share + count*fixed
	if full {
		values *= 2
	}
	total := count*(rowOverhead+indexes*indexOverhead) + values + indexBytes
	if images && count > 0 {
		total += pageBytes + indexBytes
	}
	return int64(count), int64(total), nil
}
