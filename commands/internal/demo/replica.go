package demo

import (
	"context"
	"fmt"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
)

// rows holds the products' prices by their key.
type rows map[string]string

// replica is a copy of the table, kept as any consumer of logical replication
// keeps one: a snapshot, then every row change. It knows nothing of shapedrop.
type replica struct {
	conn *pgx.Conn
	rows rows
}

// follow opens a temporary slot, and then copies the table. The caller must close conn.
func follow(ctx context.Context, url string) (r *replica, err error) {
	r = new(replica)
	if r.conn, err = pgx.Connect(ctx, url); err != nil {
		return nil, err
	}
	if _, err = r.conn.Exec(ctx, "SELECT pg_create_logical_replication_slot($1, 'pgoutput', true)", slot); err == nil {
		err = r.copyTable(ctx)
	}
	if err != nil {
		_ = r.conn.Close(ctx)
		return nil, fmt.Errorf("the cache cannot copy %s: %w", table, err)
	}
	return r, nil
}

// copyTable replaces the rows. It does not read them in the slot's snapshot, which is safe
// because nothing writes meanwhile.
func (r *replica) copyTable(ctx context.Context) error {
	err := r.catchUp(ctx)
	if r.rows = nil; err == nil {
		err = r.conn.QueryRow(ctx, selectRows).Scan(&r.rows)
	}
	return err
}

// catchUp applies all that the slot holds, so what the copy then lacks is not lag.
// These are all the changes that the stream can carry. None of them is a rewrite or a DROP.
func (r *replica) catchUp(ctx context.Context) error {
	column := func(row *pglogrepl.TupleData, i int) string { return string(row.Columns[i].Data) }
	messages, _ := r.conn.Query(ctx, `SELECT data FROM pg_logical_slot_get_binary_changes($1, NULL, NULL,
		'proto_version', '1', 'publication_names', 'cache')`, slot)
	var data []byte
	_, err := pgx.ForEachRow(messages, []any{&data}, func() error {
		change, err := pglogrepl.Parse(data)
		switch change := change.(type) {
		case *pglogrepl.InsertMessage:
			r.rows[column(change.Tuple, 0)] = column(change.Tuple, 1)
		case *pglogrepl.UpdateMessage:
			if change.OldTuple != nil {
				delete(r.rows, column(change.OldTuple, 0))
			}
			r.rows[column(change.NewTuple, 0)] = column(change.NewTuple, 1)
		case *pglogrepl.DeleteMessage:
			delete(r.rows, column(change.OldTuple, 0))
		case *pglogrepl.TruncateMessage:
			clear(r.rows)
		}
		return err
	})
	return err
}
