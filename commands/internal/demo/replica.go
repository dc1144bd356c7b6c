package demo

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"strings"
	"sync"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// rows holds a table's second column by its first, which is the key.
type rows map[string]string

// replica is a copy of one table, kept as any consumer of logical replication
// keeps one: a snapshot, then every row change. It knows nothing of shapedrop.
type replica struct {
	stop func()

	mu   sync.Mutex
	rows rows
	err  error // why it stopped following
}

// follow copies table, and applies publication's changes until stop is called.
func follow(ctx context.Context, url, table, publication string) (_ *replica, err error) {
	config, err := pgconn.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	config.RuntimeParams["replication"] = "database"
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = conn.Close(ctx)
		}
	}()

	// Reading in the slot's own snapshot leaves no gap before its first change.
	slot := "cache_" + strings.ToLower(rand.Text())
	var results []*pgconn.Result
	for _, statement := range []string{
		"BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ",
		"CREATE_REPLICATION_SLOT " + slot + " TEMPORARY LOGICAL pgoutput USE_SNAPSHOT",
		"TABLE " + pgx.Identifier{table}.Sanitize() + "; COMMIT",
	} {
		if results, err = conn.Exec(ctx, statement).ReadAll(); err != nil {
			return nil, fmt.Errorf("the cache cannot copy %s: %w", table, err)
		}
	}
	r := &replica{rows: rows{}}
	for _, row := range results[0].Rows {
		r.rows[string(row[0])] = string(row[1])
	}
	err = pglogrepl.StartReplication(ctx, conn, slot, 0, pglogrepl.StartReplicationOptions{
		PluginArgs: []string{"proto_version '1'", "publication_names '" + publication + "'"},
	})
	if err != nil {
		return nil, fmt.Errorf("the cache cannot follow %s: %w", table, err)
	}

	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	done := make(chan struct{})
	r.stop = func() { cancel(); <-done }
	go func() {
		defer close(done)
		defer conn.Close(context.WithoutCancel(ctx))
		err := r.stream(ctx, conn)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.err = fmt.Errorf("the cache stopped following %s: %w", table, err)
	}()
	return r, nil
}

func (r *replica) stream(ctx context.Context, conn *pgconn.PgConn) error {
	for {
		message, err := conn.ReceiveMessage(ctx)
		if err != nil {
			return err
		}
		switch message := message.(type) {
		case *pgproto3.ErrorResponse:
			return pgconn.ErrorResponseToPgError(message)
		case *pgproto3.CopyData:
			if err := r.receive(ctx, conn, message.Data[0], message.Data[1:]); err != nil {
				return err
			}
		}
	}
}

func (r *replica) receive(ctx context.Context, conn *pgconn.PgConn, kind byte, body []byte) error {
	if kind == pglogrepl.PrimaryKeepaliveMessageByteID {
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(body)
		if err != nil {
			return err
		}
		return pglogrepl.SendStandbyStatusUpdate(ctx, conn, pglogrepl.StandbyStatusUpdate{WALWritePosition: keepalive.ServerWALEnd})
	}
	data, err := pglogrepl.ParseXLogData(body)
	if err != nil {
		return err
	}
	change, err := pglogrepl.Parse(data.WALData)
	if err != nil {
		return err
	}
	r.apply(change)
	return nil
}

// apply handles every change that the stream can carry. None of them is a DROP.
func (r *replica) apply(change pglogrepl.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	column := func(row *pglogrepl.TupleData, i int) string { return string(row.Columns[i].Data) }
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
}

func (r *replica) read() (rows, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.rows), r.err
}
