package standin

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// displaySettings decide how values are spelled, in snapshots and in the stream.
var displaySettings = map[string]string{
	"bytea_output": "hex", "DateStyle": "ISO, DMY", "TimeZone": "UTC", "extra_float_digits": "1", "IntervalStyle": "iso_8601",
}

// snapshot is pg_current_snapshot().
type snapshot struct {
	xmin, xmax uint64
	running    []string
}

func (s *snapshot) saw(xid uint32) bool {
	return uint64(xid) < s.xmax && !slices.Contains(s.running, fmt.Sprint(xid))
}

func (s *snapshot) end() message {
	return message{Headers: headers{
		Control: "snapshot-end", Xmin: strconv.FormatUint(s.xmin, 10), Xmax: strconv.FormatUint(s.xmax, 10), Running: s.running,
	}}
}

// initialize has a new shape's table published and takes its snapshot, or else
// removes the shape.
func (e *Electric) initialize(s *shape) {
	err := e.awaitPublished(s)
	if err == nil {
		err = e.openViews(s)
	}
	if err == nil {
		err = e.takeSnapshot(s)
	}
	if err == nil {
		for _, v := range s.consumer.views {
			e.workers.Go(func() { e.followView(s, v) })
		}
		return
	}
	if schemaChanged(err) {
		// If the table has other shapes, the reconciler no longer checks them.
		e.inspector.evict(s.table.oid)
	}
	s.stop(err)
	e.removeLater(err, s)
}

func (e *Electric) awaitPublished(s *shape) error {
	var result <-chan error
	e.locked(func() {
		if e.shapes[s.handle] == s {
			result = e.tracker.add(s)
		}
	})
	if result == nil {
		return errStopped
	}
	select {
	case err := <-result:
		return err
	case <-time.After(publishTimeout):
		return knownError("Snapshot timed out: the table is locked")
	case <-e.life.Done():
		return errStopped
	}
}

// takeSnapshot fixes the snapshot before it asks for the table's lock. With
// log=changes_only it never touches the table, so it needs no privilege on it.
func (e *Electric) takeSnapshot(s *shape) error {
	begin := "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL statement_timeout = '30s'"
	for setting, value := range displaySettings {
		begin += "; SET LOCAL " + setting + " = " + literal(value)
	}
	taken := &snapshot{}
	var initial []message
	err := pgx.BeginTxFunc(e.life, e.snapshots, pgx.TxOptions{BeginQuery: begin}, func(tx pgx.Tx) error {
		err := tx.QueryRow(e.life, `
			SELECT pg_snapshot_xmin(s)::text::bigint, pg_snapshot_xmax(s)::text::bigint, ARRAY(SELECT pg_snapshot_xip(s)::text)
			FROM pg_current_snapshot() s`).Scan(&taken.xmin, &taken.xmax, &taken.running)
		if err == nil && (!s.changesOnly || s.subqueries != nil) {
			initial, err = e.readRows(tx, s)
		}
		return err
	})
	if err != nil {
		return err
	}
	err = e.drain(s, taken)
	if err == nil {
		s.begin(append(initial, taken.end()), nil)
	}
	return err
}

// readRows spells values with a cast to text, as Electric does. That is not
// always the stream's spelling: a boolean is "true" here and "t" there.
func (e *Electric) readRows(tx pgx.Tx, s *shape) (initial []message, err error) {
	filter := s.sql(s.consumer.views)
	columns, where := s.columns, filter
	if s.subqueries != nil {
		columns, where = s.table.names(), "true"
		s.consumer.mirror = map[string]row{}
	}
	fields := make([]string, len(columns))
	for i, column := range columns {
		quoted := pgx.Identifier{column}.Sanitize()
		fields[i] = quoted + "::text"
		if s.table.column(column).Type == "bpchar" {
			// The cast would trim the padding.
			fields[i] = fmt.Sprintf("CASE WHEN %s IS NOT NULL THEN concat(%[1]s) END", quoted)
		}
	}
	rows, _ := tx.Query(e.life, fmt.Sprintf("SELECT %s IS TRUE, ARRAY[%s] FROM %s WHERE %s",
		filter, strings.Join(fields, ", "), s.name.quoted(), where))
	var admitted bool
	var texts []*string
	key := s.table.key()
	_, err = pgx.ForEachRow(rows, []any{&admitted, &texts}, func() error {
		values := row{}
		for i, column := range columns {
			values[column] = texts[i]
		}
		texts = nil
		id, err := rowKey(s.name, key, values)
		if s.subqueries != nil {
			s.consumer.mirror[id] = values
		}
		if admitted && !s.changesOnly {
			initial = append(initial, s.message("insert", id, values, s.columns))
		}
		return err
	})
	return initial, err
}

var errSchemaChanged = errors.New("the table was dropped or renamed")

// schemaChanged reports whether a snapshot failed in a way that Electric answers with 409.
func schemaChanged(err error) bool {
	return errors.Is(err, errSchemaChanged) ||
		slices.Contains([]string{undefinedTable, undefinedColumn, undefinedFunction}, sqlState(err))
}
