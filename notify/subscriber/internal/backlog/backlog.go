// Package backlog finds out in which shapes a subscriber is about to be sent
// its tables. A migration can write rows in shapes that no catalog and no marker
// remembers, such as with a column that it adds, fills and drops. Only the
// stream knows them, so the stream is what is read.
package backlog

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/link"
)

// Relation is one shape of one table.
type Relation struct {
	pg.Name
	OID     uint32
	Columns []*pglogrepl.RelationMessageColumn
	// Identity holds the columns by which updates and deletes in this shape name
	// their rows. It is empty if there are no updates or deletes.
	Identity []string
	// Used means that rows are sent under its name. A partition that is published
	// through its root is described, but not used.
	Used bool
}

// message is a Relation as the stream has it.
type message struct {
	Data []byte
	// Used means that it describes a row change, and Keyed an update or a delete.
	Used, Keyed bool
}

// Read returns each shape in which s has yet to be sent rows. passed is a
// position that s is known to have passed, or 0. Shapes that s has just been
// sent may be included.
//
// It decodes a temporary copy of the subscription's slot, so s loses nothing.
func Read(ctx context.Context, l link.Link, s catalog.Subscription, passed pglogrepl.LSN) ([]Relation, error) {
	// The slot lags behind the worker. Its origin does not, if we may read that.
	var origin pglogrepl.LSN
	err := l.Subscriber.QueryRow(ctx, `SELECT coalesce(pg_replication_origin_progress('pg_' || $1::oid, false), '0/0')::text`,
		s.OID).Scan(&origin)
	if err == nil {
		passed = max(passed, origin)
	}
	// Only flushed WAL can be decoded.
	if _, err := l.Fence(ctx); err != nil {
		return nil, err
	}
	var messages []message
	// One transaction keeps a pooler from parting us from the slot.
	err = pgx.BeginFunc(ctx, l.Publisher, func(tx pgx.Tx) (err error) {
		messages, err = peek(ctx, tx, s, passed)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("read what subscription %s has yet to be sent, which takes a free slot and "+
			"the REPLICATION attribute: %w", s.Ident(), err)
	}
	relations := make([]Relation, len(messages))
	for i, m := range messages {
		if relations[i], err = m.decode(); err != nil {
			return nil, fmt.Errorf("decode what subscription %s has yet to be sent: %w", s.Ident(), err)
		}
	}
	return relations, nil
}

func (m message) decode() (Relation, error) {
	var decoded pglogrepl.RelationMessage
	if err := decoded.Decode(m.Data[1:]); err != nil {
		return Relation{}, err
	}
	r := Relation{
		Name: pg.Name{Schema: decoded.Namespace, Table: decoded.RelationName},
		OID:  decoded.RelationID, Columns: decoded.Columns, Used: m.Used,
	}
	for _, column := range r.Columns {
		if m.Keyed && column.Flags&1 != 0 {
			r.Identity = append(r.Identity, column.Name)
		}
	}
	return r, nil
}

// peekQuery keeps the rows on the server. Relation, insert, update and delete
// messages all start with a letter and the table's OID, and a relation message
// describes that table's changes up to the next one.
const peekQuery = `
	WITH messages AS (
		SELECT place, substr(data, 1, 1) AS kind, substr(data, 2, 4) AS oid, CASE substr(data, 1, 1) WHEN 'R' THEN data END AS shape
		FROM pg_logical_slot_peek_binary_changes($1::name, NULL, NULL, 'proto_version', '1', 'publication_names', $2::text)
		     WITH ORDINALITY m (lsn, xid, data, place)
		WHERE substr(data, 1, 1) IN ('R', 'I', 'U', 'D')
	), numbered AS (
		SELECT *, count(shape) OVER (PARTITION BY oid ORDER BY place) AS nth FROM messages
	), shapes AS (
		SELECT string_agg(shape, '') AS shape, bool_or(kind <> 'R') AS used, bool_or(kind IN ('U', 'D')) AS keyed
		FROM numbered GROUP BY oid, nth
	)
	SELECT shape, bool_or(used), bool_or(keyed) FROM shapes WHERE shape IS NOT NULL GROUP BY shape ORDER BY shape`

// peek leaves no slot behind: Postgres drops temporary slots on any error.
func peek(ctx context.Context, tx pgx.Tx, s catalog.Subscription, passed pglogrepl.LSN) ([]message, error) {
	slot := "shapedrop_" + strings.ToLower(rand.Text())
	if _, err := tx.Exec(ctx, "SET LOCAL statement_timeout = 0"); err != nil {
		return nil, err
	}
	_, err := tx.Exec(ctx, `
		SELECT pg_replication_slot_advance(slot_name, $3::pg_lsn)
		FROM pg_copy_logical_replication_slot($1::name, $2::name, true) WHERE lsn < $3::pg_lsn`,
		s.Slot, slot, passed.String())
	if err != nil {
		return nil, err
	}
	var publications []string
	for _, name := range s.Publications {
		publications = append(publications, pgx.Identifier{name}.Sanitize())
	}
	rows, _ := tx.Query(ctx, peekQuery, slot, strings.Join(publications, ","))
	messages, err := pgx.CollectRows(rows, pgx.RowToStructByPos[message])
	if err != nil {
		return nil, err
	}
	_, err = tx.Exec(ctx, `SELECT pg_drop_replication_slot($1::name)`, slot)
	return messages, err
}

// Matches reports whether r is t as it is published now.
func (r Relation) Matches(t *catalog.Table) bool {
	if t == nil || t.OID != r.OID || len(t.Sent()) != len(r.Columns) {
		return false
	}
	for i, column := range t.Sent() {
		if sent := r.Columns[i]; sent.Name != column.Name || sent.DataType != column.TypeOID || sent.TypeModifier != column.Typmod {
			return false
		}
	}
	return true
}
