package standin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// statusInterval is how long a position learnt from a keepalive can go
// unreported. A transaction is acknowledged at once, but only up to one byte past
// the start of its commit record.
const statusInterval = 15 * time.Second

type relation = *pglogrepl.RelationMessage

// wake opens the replication connection unless it is open.
func (e *Electric) wake() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.disconnect != nil {
		return nil
	}
	config := e.pool.Config().ConnConfig.Config.Copy()
	config.RuntimeParams["replication"] = "database"
	conn, err := pgconn.ConnectConfig(e.life, config)
	if err != nil {
		return err
	}
	err = conn.Exec(e.life, fmt.Sprintf("SELECT pg_advisory_lock(hashtext('%s'))", e.Slot)).Close()
	if err == nil {
		err = pglogrepl.StartReplication(e.life, conn, e.Slot, 0, pglogrepl.StartReplicationOptions{
			PluginArgs: []string{"proto_version '1'", fmt.Sprintf("publication_names '%s'", e.Publication)},
		})
	}
	if err != nil {
		return errors.Join(err, conn.Close(e.life))
	}
	ctx, cancel := context.WithCancel(e.life)
	e.disconnect = cancel
	e.workers.Go(func() {
		defer conn.Close(context.WithoutCancel(ctx))
		if err := e.follow(ctx, conn); ctx.Err() == nil {
			e.t.Logf("the stand-in lost its slot: %v", err)
		}
	})
	return nil
}

func (e *Electric) follow(ctx context.Context, conn *pgconn.PgConn) error {
	var position pglogrepl.LSN
	var xid uint32
	due := time.Now().Add(statusInterval)
	for {
		wait, cancel := context.WithDeadline(ctx, due)
		received, err := conn.ReceiveMessage(wait)
		cancel()
		report := pgconn.Timeout(err)
		if err != nil && !report {
			return err
		}
		if err := e.awaitUnstalled(ctx); err != nil {
			return err
		}
		if failure, ok := received.(*pgproto3.ErrorResponse); ok {
			return pgconn.ErrorResponseToPgError(failure)
		}
		switch data, ok := received.(*pgproto3.CopyData); {
		case !ok:
		case data.Data[0] == pglogrepl.PrimaryKeepaliveMessageByteID:
			keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(data.Data[1:])
			if err != nil {
				return err
			}
			if xid == 0 {
				position = max(position, keepalive.ServerWALEnd)
			}
			report = keepalive.ReplyRequested
		default:
			wal, err := pglogrepl.ParseXLogData(data.Data[1:])
			if err != nil {
				return err
			}
			decoded, err := pglogrepl.Parse(wal.WALData)
			if err != nil {
				return err
			}
			switch m := decoded.(type) {
			case *pglogrepl.BeginMessage:
				xid = m.Xid
			case *pglogrepl.CommitMessage:
				xid, position, report = 0, max(position, m.CommitLSN), true
				e.locked(func() { e.lastLSN = uint64(m.CommitLSN) })
			default:
				if err := e.apply(ctx, xid, decoded); err != nil {
					return err
				}
			}
		}
		if report && position > 0 {
			status := pglogrepl.StandbyStatusUpdate{WALWritePosition: position + 1}
			if err := pglogrepl.SendStandbyStatusUpdate(ctx, conn, status); err != nil {
				return err
			}
		}
		if report {
			due = time.Now().Add(statusInterval)
		}
	}
}

func (e *Electric) awaitUnstalled(ctx context.Context) error {
	for ctx.Err() == nil {
		var stalled bool
		if e.locked(func() { stalled = e.stalled }); !stalled {
			break
		}
		time.Sleep(5 * time.Millisecond)
	}
	return ctx.Err()
}

func (e *Electric) apply(ctx context.Context, xid uint32, decoded pglogrepl.Message) error {
	e.work.Lock()
	defer e.work.Unlock()
	switch m := decoded.(type) {
	case *pglogrepl.RelationMessage:
		e.applyRelation(m)
	case *pglogrepl.TruncateMessage:
		for _, oid := range m.RelationIDs {
			if err := e.truncate(ctx, xid, nameOf(e.relations[oid])); err != nil {
				return err
			}
		}
	case *pglogrepl.InsertMessage:
		e.change(ctx, xid, e.relations[m.RelationID], nil, m.Tuple)
	case *pglogrepl.UpdateMessage:
		e.change(ctx, xid, e.relations[m.RelationID], m.OldTuple, m.NewTuple)
	case *pglogrepl.DeleteMessage:
		e.change(ctx, xid, e.relations[m.RelationID], m.OldTuple, nil)
	}
	return nil
}

func nameOf(r relation) name { return name{r.Namespace, r.RelationName} }

// applyRelation compares a Relation message with the last for its OID, by the names and
// types of its columns alone.
func (e *Electric) applyRelation(r relation) {
	known := e.relations[r.RelationID]
	e.relations[r.RelationID] = r
	same := known != nil && nameOf(known) == nameOf(r)
	var affected []string
	if same {
		affected = append(changedColumns(known, r), changedColumns(r, known)...)
	}
	if affected == nil {
		// The entry is reloaded from today's catalog, so the reconciler will see no change.
		e.evict(r.RelationID)
		if same {
			return
		}
	}
	for _, s := range e.purge(func(s *shape) bool {
		sameOID, sameName := s.table.oid == r.RelationID, s.table.name == nameOf(r)
		if !sameOID || !sameName {
			return sameOID || sameName
		}
		return s.allColumns && len(s.table.columns) != len(r.Columns) ||
			slices.ContainsFunc(s.columns, func(column string) bool { return slices.Contains(affected, column) })
	}) {
		e.evict(s.table.oid)
	}
}

// changedColumns names the columns of a that b does not have with the same type.
func changedColumns(a, b relation) (names []string) {
	for _, column := range a.Columns {
		if !slices.ContainsFunc(b.Columns, func(other *pglogrepl.RelationMessageColumn) bool {
			return other.Name == column.Name && other.DataType == column.DataType
		}) {
			names = append(names, column.Name)
		}
	}
	return names
}

// truncate goes by name, and spreads from a partition to its root and from a
// root to its partitions.
func (e *Electric) truncate(ctx context.Context, xid uint32, n name) error {
	e.locked(func() { e.truncated = append(e.truncated, n.String()) })
	if e.before(1, 7, 3) {
		if _, err := e.inspect(ctx, n); err != nil {
			return fmt.Errorf("releases before 1.7.3 crash on %s: %w", n, err)
		}
	}
	reached := []name{n}
	for _, s := range e.matching(func(s *shape) bool { return s.table.name == n }) {
		reached = append(reached, s.table.children...)
	}
	e.purge(func(s *shape) bool {
		return (slices.Contains(reached, s.table.name) || slices.Contains(s.table.children, n)) && !s.saw(xid)
	})
	return nil
}

func (e *Electric) change(ctx context.Context, xid uint32, r relation, before, after *pglogrepl.TupleData) {
	n := nameOf(r)
	// Electric looks up the key here, which refills an evicted entry.
	_, _ = e.inspect(ctx, n)
	for _, s := range e.matching(func(s *shape) bool {
		return (s.table.name == n || slices.Contains(s.table.children, n)) && !s.saw(xid)
	}) {
		admit := func(tuple *pglogrepl.TupleData, operation string) (message, bool) {
			if tuple == nil {
				return message{}, false
			}
			values := row{}
			for i, field := range tuple.Columns {
				if field.DataType == pglogrepl.TupleDataTypeText {
					values[r.Columns[i].Name] = new(string(field.Data))
				}
			}
			admitted, _ := e.admits(ctx, s.definition, values)
			return s.message(operation, values), admitted
		}
		left, was := admit(before, "delete")
		entered, is := admit(after, "insert")
		var messages []message
		if was && is && left.Key == entered.Key {
			entered.Headers["operation"] = "update"
		} else if was {
			messages = append(messages, left)
		}
		if is {
			messages = append(messages, entered)
		}
		if messages != nil {
			e.locked(func() {
				s.log = append(s.log, messages...)
				close(s.grew)
				s.grew = make(chan struct{})
			})
		}
	}
}
