package zero

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/testutil"
)

// mocked returns a target whose /statz answers with what is in reply.
func mocked(t *testing.T, db *testutil.DB) (_ *Target, reply *atomic.Value) {
	reply = &atomic.Value{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, reply.Load()) }))
	t.Cleanup(server.Close)
	targets, err := New(db.Pool, []Config{{URL: server.URL, Password: "s3cret"}}, Options{})
	require.NoError(t, err)
	return targets[0], reply
}

// A real replica cannot be stopped between two transactions of a backfill, so here the tables are ours.
func TestAReplicaAtTheStartOfABackfillIsNotPastIt(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	db.Exec(`CREATE SCHEMA "zero_0/cdc"; SET LOCAL search_path = "zero_0/cdc";
		CREATE TABLE "replicationState" AS SELECT '110.03' AS "lastWatermark";
		CREATE TABLE "replicationConfig" AS SELECT '01' AS "replicaVersion", false AS "resetRequired";
		CREATE TABLE backfilling (schema text, "table" text)`)
	target, reply := mocked(t, db)
	reply.Store(`{"replication": {"lsn": "0/24"}}`)
	awaiting, err := target.awaiting(t.Context(), 30)
	require.NoError(t, err)
	require.Contains(t, awaiting, "replica is at 0/24")
	require.NotZero(t, target.fence, "nothing else would take an idle replica further")

	// The change log has moved on, and the goal has not.
	db.Exec(`UPDATE "zero_0/cdc"."replicationState" SET "lastWatermark" = '1zz'`)
	reply.Store(`{"replication": {"lsn": "0/25"}}`)
	awaiting, err = target.awaiting(t.Context(), 30)
	require.NoError(t, err)
	require.Empty(t, awaiting)
}

func TestAnOddReplyIsAnErrorThatDoesNotQuoteIt(t *testing.T) {
	t.Parallel()
	target, reply := mocked(t, testutil.NewDB(t))
	for _, body := range []string{
		``, `OK s3cret`, `null`, `{}`, `{"replication": null}`, `{"replication": {"lsn": null}}`, `{"replication": {"lsn": 7}}`,
		`{"replication": {"lsn": "s3cret"}}`, `{"replication": {"error": "s3cret", "lsn": "F/0"}}`,
	} {
		reply.Store(body)
		_, err := target.replicaPosition(t.Context())
		require.ErrorContains(t, err, "/statz", body)
		require.NotContains(t, err.Error(), "s3cret")
	}
}

func TestParseWatermark(t *testing.T) {
	for watermark, want := range map[string]struct {
		position pg.LSN
		beyond   bool
	}{"00": {0, false}, "0z": {35, false}, "110": {36, false}, "110.01": {36, true}, "c3w5e11264sgsf": {1<<64 - 1, false}} {
		position, beyond, err := parseWatermark(watermark)
		require.NoError(t, err, watermark)
		require.Equal(t, want.position, position, watermark)
		require.Equal(t, want.beyond, beyond, watermark)
	}
	for _, watermark := range []string{"", "0", "10", "011", "0/16B3748", "1-1", "c3w5e11264sgsg", ".01"} {
		_, _, err := parseWatermark(watermark)
		require.Error(t, err, watermark)
	}
}
