package powersyncstandin

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// Ping is the one message, other than a commit, on which PowerSync makes a checkpoint.
// The real one also sends it every minute.
const Ping = "SELECT pg_logical_emit_message(false, 'powersync', 'ping')"

// A stream is one slot, with all that has been copied for it. A reprocess starts another.
type stream struct {
	*StandIn
	slot               string
	rules              []pattern
	cancel, disconnect func()
	retired            bool

	snapshotDone bool
	lastLSN      pglogrepl.LSN
	fatal        string
	// served is what clients get: the tables as of the last checkpoint.
	served []table

	// Only its worker uses the rest.
	tables []*table
	// consistent is where the last snapshot ended. There is no checkpoint before it.
	consistent pglogrepl.LSN
	relations  map[uint32]*pglogrepl.RelationMessage
	inside     bool
}

func (s *stream) stop() {
	if s != nil {
		s.cancel()
	}
}

// retire stops a stream for good, and has its slot dropped.
func (s *stream) retire() {
	if s != nil {
		s.retired = true
		s.cancel()
	}
}

func (s *stream) run(life context.Context) {
	for s.while(life, func(c Controls) bool { return c.Stopped }) == nil {
		ctx, disconnect := context.WithCancel(life)
		s.locked(func() {
			if s.disconnect = disconnect; s.controls.Stopped {
				disconnect()
			}
		})
		if err := s.replicate(ctx); ctx.Err() == nil {
			s.locked(func() { s.fatal = err.Error() })
			// Only a stop and a start has it try again.
			<-ctx.Done()
		}
		disconnect()
	}
	var retired bool
	for s.locked(func() { retired = s.retired }); retired; time.Sleep(5 * time.Millisecond) {
		// The walsender may take a moment to let go of the slot.
		_, err := s.pool.Exec(context.WithoutCancel(life), "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1", s.slot)
		if refusal, ok := err.(*pgconn.PgError); !ok || refusal.Code != "55006" { //nolint:errorlint // Exec does not wrap it.
			return
		}
	}
}

func (s *stream) replicate(ctx context.Context) error {
	config := s.pool.Config().ConnConfig.Config.Copy()
	config.RuntimeParams["replication"] = "database"
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return err
	}
	defer conn.Close(context.WithoutCancel(ctx))
	if !s.snapshotDone {
		if err := s.firstSnapshot(ctx, conn); err != nil {
			return err
		}
	}
	if err := s.while(ctx, func(c Controls) bool { return c.Holding && s.lastLSN == 0 }); err != nil {
		return err
	}
	s.relations, s.inside = map[uint32]*pglogrepl.RelationMessage{}, false
	err = pglogrepl.StartReplication(ctx, conn, s.slot, s.lastLSN, pglogrepl.StartReplicationOptions{
		PluginArgs: []string{"proto_version '1'", "publication_names 'powersync'", "messages 'true'"},
	})
	for err == nil {
		err = s.receive(ctx, conn)
	}
	return err
}

// firstSnapshot makes the slot, and then copies each ordinary table that the rules
// select from and the publication carries.
func (s *stream) firstSnapshot(ctx context.Context, conn *pgconn.PgConn) error {
	var exists bool
	err := s.pool.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1)", s.slot).Scan(&exists)
	if err == nil && !exists {
		err = conn.Exec(ctx, "CREATE_REPLICATION_SLOT "+s.slot+" LOGICAL pgoutput NOEXPORT_SNAPSHOT").Close()
	}
	if err != nil {
		return err
	}
	sources, err := s.sources(ctx)
	if err != nil {
		return err
	}
	for _, source := range sources {
		if source.Published {
			if err := s.resolve(ctx, source.relation); err != nil {
				return err
			}
		}
	}
	err = s.awaitConsistency(ctx)
	s.locked(func() { s.snapshotDone = err == nil })
	return err
}

// awaitConsistency holds checkpoints back until the slot has caught up with a snapshot.
func (s *stream) awaitConsistency(ctx context.Context) error {
	// The real one leaves its ping to be flushed by the WAL writer. A commit is quicker.
	return pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		if err := tx.QueryRow(ctx, "SELECT pg_current_wal_lsn()::text").Scan(&s.consistent); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, Ping+", pg_current_xact_id()")
		return err
	})
}

func (s *stream) receive(ctx context.Context, conn *pgconn.PgConn) error {
	received, err := conn.ReceiveMessage(ctx)
	if err == nil {
		err = s.while(ctx, func(c Controls) bool { return c.Lagging })
	}
	if failure, ok := received.(*pgproto3.ErrorResponse); ok {
		return pgconn.ErrorResponseToPgError(failure)
	}
	data, ok := received.(*pgproto3.CopyData)
	if err != nil || !ok {
		return err
	}
	// A keepalive of the server's moves the slot on, but not last_lsn.
	var position pglogrepl.LSN
	if data.Data[0] == pglogrepl.PrimaryKeepaliveMessageByteID {
		keepalive, _ := pglogrepl.ParsePrimaryKeepaliveMessage(data.Data[1:])
		position = keepalive.ServerWALEnd
	} else {
		wal, _ := pglogrepl.ParseXLogData(data.Data[1:])
		position, err = wal.WALStart, s.handle(ctx, wal)
	}
	if err != nil || s.inside {
		return err
	}
	return pglogrepl.SendStandbyStatusUpdate(ctx, conn, pglogrepl.StandbyStatusUpdate{WALWritePosition: position})
}

func (s *stream) handle(ctx context.Context, wal pglogrepl.XLogData) error {
	decoded, err := pglogrepl.Parse(wal.WALData)
	switch m := decoded.(type) {
	case *pglogrepl.BeginMessage:
		s.inside = true
	case *pglogrepl.RelationMessage:
		s.relations[m.RelationID] = m
		seen := relation{OID: m.RelationID, Schema: m.Namespace, Name: m.RelationName}
		for _, column := range m.Columns {
			if column.Flags&1 != 0 {
				seen.Key, seen.KeyTypes = append(seen.Key, column.Name), append(seen.KeyTypes, column.DataType)
			}
		}
		return s.resolve(ctx, seen)
	case *pglogrepl.InsertMessage:
		s.table(m.RelationID).write(s.relations[m.RelationID], nil, m.Tuple)
	case *pglogrepl.UpdateMessage:
		s.table(m.RelationID).write(s.relations[m.RelationID], m.OldTuple, m.NewTuple)
	case *pglogrepl.DeleteMessage:
		s.table(m.RelationID).write(s.relations[m.RelationID], m.OldTuple, nil)
	case *pglogrepl.TruncateMessage:
		for _, oid := range m.RelationIDs {
			clear(s.table(oid).rows)
		}
	case *pglogrepl.CommitMessage:
		s.inside = false
		s.checkpoint(wal.WALStart, false)
	case *pglogrepl.LogicalDecodingMessage:
		if !s.inside && m.Prefix == "powersync" && string(m.Content) == "ping" {
			s.checkpoint(wal.WALStart, true)
		}
	}
	return err
}

// checkpoint shows clients what has been read. A stream's first makes it the active one.
func (s *stream) checkpoint(position pglogrepl.LSN, pinged bool) {
	if position < s.consistent {
		return
	}
	var served []table
	for _, t := range s.tables {
		if t.rows != nil {
			served = append(served, table{t.relation, maps.Clone(t.rows)})
		}
	}
	s.locked(func() {
		if s.controls.SharedStorage && !pinged && reflect.DeepEqual(served, s.served) {
			return
		}
		s.served, s.lastLSN, s.fatal = served, position, ""
		if s.deploying == s {
			s.active.retire()
			s.active, s.deploying = s, nil
		}
	})
}

// spell writes a position as PowerSync does, so that it sorts as text.
func spell(position pglogrepl.LSN) string {
	return fmt.Sprintf("%08X/%08X", uint64(position>>32), uint64(position&0xFFFFFFFF))
}
