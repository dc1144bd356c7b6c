package sql_test

import (
	"context"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

// row holds a row's values as text, by column name. NULLs are left out.
type row map[string]string

// naiveCopy is what a consumer has that takes a snapshot and then believes the
// stream: rows by their table's OID and their id. It never reads the catalog.
type naiveCopy map[uint32]map[string]row

// feed is a slot on the publication "feed".
type feed struct {
	conn      *pgconn.PgConn
	db        *testutil.DB
	relations map[uint32]*pglogrepl.RelationMessage
}

func openFeed(t *testing.T, db *testutil.DB) *feed {
	config, err := pgconn.ParseConfig(db.URL)
	require.NoError(t, err)
	config.RuntimeParams["replication"] = "database"
	conn, err := pgconn.ConnectConfig(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	_, err = pglogrepl.CreateReplicationSlot(t.Context(), conn, db.Name, "pgoutput", pglogrepl.CreateReplicationSlotOptions{Temporary: true})
	require.NoError(t, err)
	require.NoError(t, pglogrepl.StartReplication(t.Context(), conn, db.Name, 0, pglogrepl.StartReplicationOptions{
		PluginArgs: []string{"proto_version '1'", "publication_names 'feed'", "messages 'true'"},
	}))
	return &feed{conn, db, map[uint32]*pglogrepl.RelationMessage{}}
}

// drain applies to the copy all that has been committed so far.
func (f *feed) drain(t require.TestingT, into naiveCopy) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	f.db.Exec("SELECT pg_logical_emit_message(true, 'drained', '')")
	for {
		received, err := f.conn.ReceiveMessage(ctx)
		require.NoError(t, err)
		data, ok := received.(*pgproto3.CopyData)
		require.True(t, ok, "the stream sent %#v", received)
		if data.Data[0] != pglogrepl.XLogDataByteID {
			continue
		}
		wal, err := pglogrepl.ParseXLogData(data.Data[1:])
		require.NoError(t, err)
		message, err := pglogrepl.Parse(wal.WALData)
		require.NoError(t, err)
		switch m := message.(type) {
		case *pglogrepl.RelationMessage:
			f.relations[m.RelationID] = m
		case *pglogrepl.InsertMessage:
			f.apply(into, m.RelationID, nil, m.Tuple)
		case *pglogrepl.UpdateMessage:
			f.apply(into, m.RelationID, m.OldTuple, m.NewTuple)
		case *pglogrepl.DeleteMessage:
			f.apply(into, m.RelationID, m.OldTuple, nil)
		case *pglogrepl.TruncateMessage:
			for _, relid := range m.RelationIDs {
				delete(into, relid)
			}
		case *pglogrepl.LogicalDecodingMessage:
			require.NoError(t, pglogrepl.SendStandbyStatusUpdate(ctx, f.conn, pglogrepl.StandbyStatusUpdate{WALWritePosition: wal.WALStart}))
			return
		}
	}
}

func (f *feed) apply(into naiveCopy, relid uint32, before, after *pglogrepl.TupleData) {
	decode := func(tuple *pglogrepl.TupleData) row {
		values := row{}
		for i, column := range tuple.Columns {
			if column.DataType == pglogrepl.TupleDataTypeText {
				values[f.relations[relid].Columns[i].Name] = string(column.Data)
			}
		}
		return values
	}
	if before != nil {
		delete(into[relid], decode(before)["id"])
	}
	if after != nil {
		into.put(relid, decode(after))
	}
}

func (c naiveCopy) put(relid uint32, values row) {
	if c[relid] == nil {
		c[relid] = map[string]row{}
	}
	c[relid][values["id"]] = values
}

// answer is what a SELECT * gives.
type answer struct {
	columns []string
	rows    map[string]row
}

// answer is the copy's, for a table that has these columns and is made of these relations.
func (c naiveCopy) answer(columns []string, members []uint32) answer {
	a := answer{columns, map[string]row{}}
	for _, relid := range members {
		for id, values := range c[relid] {
			a.rows[id] = maps.Clone(values)
			maps.DeleteFunc(a.rows[id], func(name, _ string) bool { return !slices.Contains(columns, name) })
		}
	}
	return a
}

// ask returns the database's answer, which is empty if the table is gone.
func ask(t require.TestingT, conn *pgconn.PgConn, table string) answer {
	result := conn.ExecParams(context.Background(), "SELECT * FROM "+table, nil, nil, nil, nil)
	a := answer{rows: map[string]row{}}
	for _, field := range result.FieldDescriptions() {
		a.columns = append(a.columns, field.Name)
	}
	for result.NextRow() {
		values := row{}
		for i, value := range result.Values() {
			if value != nil {
				values[a.columns[i]] = string(value)
			}
		}
		a.rows[values["id"]] = values
	}
	if _, err := result.Close(); sqlState(err) != "42P01" {
		require.NoError(t, err)
	}
	return a
}
