package testutil

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
)

// SlotReader polls a pgoutput slot, and keeps a copy of one table by upserting on its
// column id. It knows nothing of shapedrop.
type SlotReader struct {
	// Slot is its slot's name, which is unique in the cluster.
	Slot string

	db                 *DB
	table, publication string

	mu        sync.Mutex
	paused    bool
	rows      map[string]map[string]string
	relations map[uint32]*pglogrepl.RelationMessage
}

// NewSlotReader copies a table, which must not be written to meanwhile, and follows it until the test ends.
func NewSlotReader(t testing.TB, db *DB, table, publication string) *SlotReader {
	t.Helper()
	r := &SlotReader{Slot: "feed_" + db.Name, db: db, table: table, publication: publication, relations: map[uint32]*pglogrepl.RelationMessage{}}
	db.Exec("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", r.Slot)
	r.rows = r.source()
	conn := db.Conn()
	var polling sync.WaitGroup
	t.Cleanup(polling.Wait)
	polling.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(10 * time.Millisecond) {
			if err := r.poll(conn); err != nil {
				t.Errorf("read slot %s: %v", r.Slot, err)
				return
			}
		}
	})
	return r
}

// Pause stops it from reading its slot, or lets it go on.
func (r *SlotReader) Pause(paused bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.paused = paused
}

// Right reports whether the copy equals the table now. A column that a row lacks counts as NULL.
func (r *SlotReader) Right() bool {
	want, _ := json.Marshal(r.source())
	r.mu.Lock()
	defer r.mu.Unlock()
	got, _ := json.Marshal(r.rows)
	return slices.Equal(want, got)
}

func (r *SlotReader) source() map[string]map[string]string {
	all := map[string]map[string]string{}
	// A table that is gone has no rows.
	rows, _ := r.db.Pool.Query(context.Background(), "SELECT * FROM "+r.table)
	defer rows.Close()
	for rows.Next() {
		row := map[string]string{}
		for i, value := range rows.RawValues() {
			if value != nil {
				row[rows.FieldDescriptions()[i].Name] = string(value)
			}
		}
		all[row["id"]] = row
	}
	return all
}

// poll holds the lock throughout, so what the slot shows as read is in the copy.
func (r *SlotReader) poll(conn *pgx.Conn) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.paused {
		return nil
	}
	var data []byte
	rows, _ := conn.Query(context.Background(), `SELECT data FROM pg_logical_slot_get_binary_changes(
		$1, NULL, NULL, 'proto_version', '1', 'publication_names', $2)`, r.Slot, r.publication)
	_, err := pgx.ForEachRow(rows, []any{&data}, func() error {
		message, err := pglogrepl.Parse(data)
		switch m := message.(type) {
		case *pglogrepl.RelationMessage:
			r.relations[m.RelationID] = m
		case *pglogrepl.InsertMessage:
			r.upsert(m.RelationID, m.Tuple)
		case *pglogrepl.UpdateMessage:
			r.upsert(m.RelationID, m.NewTuple)
		}
		return err
	})
	return err
}

func (r *SlotReader) upsert(relationID uint32, tuple *pglogrepl.TupleData) {
	relation := r.relations[relationID]
	if relation.RelationName != r.table {
		return
	}
	sent := map[string]string{}
	for i, column := range tuple.Columns {
		if column.DataType == pglogrepl.TupleDataTypeText {
			sent[relation.Columns[i].Name] = string(column.Data)
		}
	}
	row := r.rows[sent["id"]]
	for i, column := range tuple.Columns {
		if column.DataType == pglogrepl.TupleDataTypeNull {
			delete(row, relation.Columns[i].Name)
		}
	}
	r.rows[sent["id"]] = map[string]string{}
	maps.Copy(r.rows[sent["id"]], row)
	maps.Copy(r.rows[sent["id"]], sent)
}
