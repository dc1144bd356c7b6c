package standin

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// definition is what a request asks for, resolved through the inspector.
type definition struct {
	table       *table
	where       string
	columns     []string
	allColumns  bool
	changesOnly bool
}

// identity holds the table's OID, so after a drop and recreate the same request
// means another shape, but only once the inspector has forgotten the old table.
func (d definition) identity() string {
	return fmt.Sprint(d.table.oid, d.table.name, d.table.key(), d.where, d.columns, d.allColumns, d.changesOnly)
}

type shape struct {
	definition
	id, handle string
	// snapshot is pg_current_snapshot() when the rows were read.
	snapshot string
	initial  []message
	// log holds the changes since. Entry i is at offset "<i+1>_0".
	log []message
	// grew is closed and replaced when log grows; gone is closed on removal.
	grew, gone chan struct{}
}

type row map[string]*string

type message struct {
	Key     string         `json:"key,omitempty"`
	Value   row            `json:"value,omitempty"`
	Headers map[string]any `json:"headers"`
}

func (s *shape) message(operation string, values row) message {
	m := message{Key: s.table.name.quoted(), Value: row{}, Headers: map[string]any{"operation": operation}}
	for _, column := range s.table.key() {
		if value := values[column]; value != nil {
			m.Key += `/"` + *value + `"`
		}
	}
	for _, column := range s.columns {
		m.Value[column] = values[column]
	}
	return m
}

func (e *Electric) find(d definition) *shape {
	id := d.identity()
	if found := e.matching(func(s *shape) bool { return s.id == id }); found != nil {
		return found[0]
	}
	return nil
}

func (e *Electric) matching(match func(*shape) bool) (found []*shape) {
	e.locked(func() {
		for _, s := range e.shapes {
			if match(s) {
				found = append(found, s)
			}
		}
	})
	return found
}

var errSchemaChanged = errors.New("the schema changed during the snapshot")

// findOrCreate finds a definition's shape, or creates it.
func (e *Electric) findOrCreate(ctx context.Context, d definition) (*shape, error) {
	if s := e.find(d); s != nil {
		return s, nil
	}
	e.work.Lock()
	defer e.work.Unlock()
	if s := e.find(d); s != nil {
		return s, nil
	}
	s := &shape{definition: d, id: d.identity(), grew: make(chan struct{}), gone: make(chan struct{})}
	if e.matching(func(other *shape) bool { return other.table.oid == d.table.oid }) == nil {
		// The set of tables is changing. A failed check does not fail this request.
		_ = e.checkPublication(ctx)
	}
	err := e.publish(ctx, d.table)
	if err == nil {
		err = e.read(ctx, s)
	}
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok && (failure.Code == "42P01" || failure.Code == "42703") {
		err = errSchemaChanged
	}
	if errors.Is(err, errSchemaChanged) {
		// The table's other shapes live on, and the reconciler no longer checks them.
		e.evict(d.table.oid)
	}
	if err != nil {
		return nil, err
	}
	e.locked(func() {
		e.lastHandle = max(e.lastHandle+1, time.Now().UnixMicro())
		s.handle = fmt.Sprintf("%d-%d", crc32.ChecksumIEEE([]byte(s.id)), e.lastHandle)
		e.shapes[s.handle] = s
	})
	return s, nil
}

// read takes a shape's snapshot.
func (e *Electric) read(ctx context.Context, s *shape) error {
	var pairs []string
	for _, column := range s.columns {
		// format() gives what the type's output function does, as the stream will.
		quoted := pgx.Identifier{column}.Sanitize()
		pairs = append(pairs, fmt.Sprintf("'%s', CASE WHEN %s IS NOT NULL THEN format('%%s', %[2]s) END",
			strings.ReplaceAll(column, "'", "''"), quoted))
	}
	filter := s.filter()
	if s.changesOnly {
		filter = "false"
	}
	var rows []row
	err := e.withLockTimeout(ctx, func(tx pgx.Tx) error {
		return tx.QueryRow(ctx, fmt.Sprintf(
			"SELECT pg_current_snapshot()::text, (SELECT json_agg(json_build_object(%s)) FROM %s WHERE %s)",
			strings.Join(pairs, ", "), s.table.name.quoted(), filter)).Scan(&s.snapshot, &rows)
	})
	for _, values := range rows {
		s.initial = append(s.initial, s.message("insert", values))
	}
	return err
}

func (d definition) filter() string {
	if d.where == "" {
		return "true"
	}
	return "(" + d.where + ")"
}

// admits has Postgres evaluate the filter on a row, where Electric has its own evaluator.
func (e *Electric) admits(ctx context.Context, d definition, values row) (admitted bool, err error) {
	if d.where == "" {
		return true, nil
	}
	var fields []string
	var args []any
	for _, c := range d.table.columns {
		if strings.Contains(strings.ToLower(d.where), strings.ToLower(c.Name)) {
			args = append(args, values[c.Name])
			fields = append(fields, fmt.Sprintf("$%d::text::%s AS %s", len(args), c.SQLType, pgx.Identifier{c.Name}.Sanitize()))
		}
	}
	err = e.pool.QueryRow(ctx,
		"SELECT "+d.filter()+" IS TRUE FROM (SELECT "+strings.Join(fields, ", ")+") AS row", args...).Scan(&admitted)
	return admitted, err
}

// saw reports whether the shape's snapshot already holds a transaction's work.
func (s *shape) saw(xid uint32) bool {
	var low, high uint32
	var running string
	_, _ = fmt.Sscanf(s.snapshot, "%d:%d:%s", &low, &high, &running)
	return xid < high && !slices.Contains(strings.Split(running, ","), fmt.Sprint(xid))
}

// purge removes shapes in answer to a change in Postgres, unless SetDeaf forbids it.
func (e *Electric) purge(match func(*shape) bool) []*shape {
	var deaf bool
	if e.locked(func() { deaf = e.deaf }); deaf {
		return nil
	}
	return e.remove(match)
}

func (e *Electric) remove(match func(*shape) bool) (removed []*shape) {
	e.mu.Lock()
	defer e.mu.Unlock()
	remaining := map[uint32]bool{}
	for handle, s := range e.shapes {
		if match(s) {
			delete(e.shapes, handle)
			close(s.gone)
			removed = append(removed, s)
		} else {
			remaining[s.table.oid] = true
		}
	}
	if slices.ContainsFunc(removed, func(s *shape) bool { return !remaining[s.table.oid] }) {
		e.requestCheck()
	}
	return removed
}
