package standin

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// statusInterval is how long a position learnt from a keepalive can go
// unreported. A transaction is acknowledged once it is flushed, but only up to one
// byte past the start of its commit record.
const statusInterval = 15 * time.Second

func (e *Electric) awake() bool {
	e.connecting.Lock()
	defer e.connecting.Unlock()
	return e.disconnect != nil
}

func (e *Electric) connect(ctx context.Context) (*pgconn.PgConn, error) {
	config := e.pool.Config().ConnConfig.Config.Copy()
	config.RuntimeParams["replication"] = "database"
	maps.Copy(config.RuntimeParams, displaySettings)
	return pgconn.ConnectConfig(ctx, config)
}

func (e *Electric) lock(ctx context.Context, conn *pgconn.PgConn) error {
	return conn.Exec(ctx, "SELECT pg_advisory_lock(hashtext("+literal(e.Slot)+"))").Close()
}

// wake opens the replication connection unless it is open, or has failed.
func (e *Electric) wake() error {
	e.connecting.Lock()
	defer e.connecting.Unlock()
	if e.disconnect != nil {
		return nil
	}
	conn, err := e.connect(e.life)
	if err != nil {
		return err
	}
	if err := e.startReplication(conn); err != nil {
		return errors.Join(err, conn.Close(e.life))
	}
	ctx, cancel := context.WithCancel(e.life)
	done := make(chan struct{})
	e.disconnect = func() { cancel(); <-done }
	e.workers.Go(func() {
		defer close(done)
		defer conn.Close(context.WithoutCancel(ctx))
		s := stream{Electric: e, conn: conn, relations: map[uint32]relation{}}
		err := s.follow(ctx)
		e.removeStopped()
		if ctx.Err() == nil {
			e.t.Logf("the stand-in stopped reading its slot: %v", err)
		}
		if crash, ok := errors.AsType[crashError](err); ok {
			e.streamCrashed(ctx, crash)
		}
	})
	return nil
}

func (e *Electric) startReplication(conn *pgconn.PgConn) error {
	err := e.lock(e.life, conn)
	if err == nil && e.options.Temporary {
		err = conn.Exec(e.life, "CREATE_REPLICATION_SLOT "+e.Slot+" TEMPORARY LOGICAL pgoutput NOEXPORT_SNAPSHOT").Close()
	}
	if err != nil {
		return err
	}
	var confirmed uint64
	if err := e.pool.QueryRow(e.life,
		"SELECT (confirmed_flush_lsn - '0/0')::bigint FROM pg_replication_slots WHERE slot_name = $1", e.Slot).Scan(&confirmed); err != nil {
		return err
	}
	e.locked(func() {
		if e.lastLSN == 0 {
			e.lastLSN = confirmed
		}
	})
	return pglogrepl.StartReplication(e.life, conn, e.Slot, 0, pglogrepl.StartReplicationOptions{
		PluginArgs: []string{"proto_version '1'", "publication_names " + literal(e.Publication)},
	})
}

// stream is one replication connection.
type stream struct {
	*Electric
	conn      *pgconn.PgConn
	relations map[uint32]relation
	open      *transaction
	// received is how far it has read, and reported how far it has said it has flushed.
	received, reported uint64
	// due is when it next reports, even if there is nothing new.
	due time.Time
}

func (s *stream) follow(ctx context.Context) error {
	s.due = time.Now().Add(statusInterval)
	for {
		patience, flushing := time.Until(s.due), len(s.collector.unflushed) > 0
		if flushing {
			patience = min(patience, 20*time.Millisecond)
		}
		wait, cancel := context.WithTimeout(ctx, patience)
		received, err := s.conn.ReceiveMessage(wait)
		cancel()
		if err != nil && !pgconn.Timeout(err) {
			return err
		}
		if err := s.awaitUnstalled(ctx); err != nil {
			return err
		}
		switch m := received.(type) {
		case *pgproto3.ErrorResponse:
			return pgconn.ErrorResponseToPgError(m)
		case *pgproto3.CopyData:
			if err := s.receive(ctx, m.Data); err != nil {
				return err
			}
		}
		if err := s.report(ctx, flushing); err != nil {
			return err
		}
		if s.open == nil {
			s.removeStopped()
		}
	}
}

func (s *stream) report(ctx context.Context, flushing bool) error {
	flushed := s.collector.flushed(s.received)
	if time.Now().Before(s.due) && (!flushing || flushed <= s.reported) {
		return nil
	}
	s.reported, s.due = max(s.reported, flushed), time.Now().Add(statusInterval)
	if s.reported == 0 {
		return nil
	}
	return pglogrepl.SendStandbyStatusUpdate(ctx, s.conn, pglogrepl.StandbyStatusUpdate{
		WALWritePosition: pglogrepl.LSN(s.received + 1),
		WALFlushPosition: pglogrepl.LSN(s.reported + 1),
		WALApplyPosition: pglogrepl.LSN(s.reported + 1),
	})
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

func (s *stream) receive(ctx context.Context, data []byte) error {
	if data[0] == pglogrepl.PrimaryKeepaliveMessageByteID {
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(data[1:])
		if s.open == nil {
			s.received = max(s.received, uint64(keepalive.ServerWALEnd))
		}
		if keepalive.ReplyRequested {
			s.due = time.Now()
		}
		return err
	}
	wal, err := pglogrepl.ParseXLogData(data[1:])
	if err != nil {
		return err
	}
	decoded, err := pglogrepl.Parse(wal.WALData)
	if err != nil {
		return err
	}
	return s.handle(ctx, decoded)
}

func (s *stream) handle(ctx context.Context, decoded pglogrepl.Message) error {
	switch m := decoded.(type) {
	case *pglogrepl.BeginMessage:
		s.open = &transaction{xid: m.Xid, lsn: uint64(m.FinalLSN)}
	case *pglogrepl.RelationMessage:
		s.relations[m.RelationID] = m
		return s.collectRelation(ctx, m)
	case *pglogrepl.InsertMessage:
		s.add(m.RelationID, nil, m.Tuple)
	case *pglogrepl.UpdateMessage:
		if m.OldTupleType != pglogrepl.UpdateMessageTupleTypeOld {
			return crashError{connectionProcess, "an UPDATE of " + nameOf(s.relations[m.RelationID]).String() + " came without the old row"}
		}
		s.add(m.RelationID, m.OldTuple, m.NewTuple)
	case *pglogrepl.DeleteMessage:
		s.add(m.RelationID, m.OldTuple, nil)
	case *pglogrepl.TruncateMessage:
		for _, oid := range m.RelationIDs {
			s.add(oid, nil, nil)
		}
	case *pglogrepl.CommitMessage:
		txn := *s.open
		s.open, s.received, s.due = nil, max(s.received, txn.lsn), time.Now()
		return s.collectTransaction(ctx, txn)
	}
	return nil
}

func (s *stream) add(oid uint32, before, after *pglogrepl.TupleData) {
	r := s.relations[oid]
	// Positions go up by two, since an update of the key becomes two messages.
	c := change{table: nameOf(r), before: decodeRow(r, before, nil), position: 2 * uint64(len(s.open.changes))}
	c.after = decodeRow(r, after, c.before)
	s.open.changes = append(s.open.changes, c)
}

// decodeRow takes an unchanged TOAST value from the old row.
func decodeRow(r relation, tuple *pglogrepl.TupleData, old row) row {
	if tuple == nil {
		return nil
	}
	values := row{}
	for i, field := range tuple.Columns {
		switch column := r.Columns[i].Name; field.DataType {
		case pglogrepl.TupleDataTypeText:
			values[column] = new(string(field.Data))
		case pglogrepl.TupleDataTypeToast:
			values[column] = old[column]
		default:
			values[column] = nil
		}
	}
	return values
}
