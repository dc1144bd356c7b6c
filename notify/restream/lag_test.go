package restream_test

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/restream"
	"github.com/shapedrop/shapedrop/testutil"
)

const longer = plain + "INSERT INTO t SELECT generate_series(1001, 20000);"

func lag(t *testing.T, text string) restream.Lag {
	limit, err := restream.ParseLag(text)
	require.NoError(t, err)
	return limit
}

func TestParseLag(t *testing.T) {
	t.Parallel()
	for _, same := range [][2]string{{"1GB", "1024MB"}, {"1.5 kb", "1536B"}, {"1TB", "1024GB"}, {"1m", "60s"}} {
		require.Equal(t, lag(t, same[0]), lag(t, same[1]))
		require.NotZero(t, lag(t, same[0]))
	}
	require.Zero(t, lag(t, "0"))
	for _, bad := range []string{"", "5", "-1s", "-1MB", "1PB", "64M", "99999999999TB"} {
		_, err := restream.ParseLag(bad)
		require.ErrorContains(t, err, "64MB", bad)
	}
}

func TestItWaitsForASlotButNotForItsOldBacklog(t *testing.T) {
	t.Parallel()
	r := newRig(t, longer)
	r.Exec("CREATE TABLE backlog AS SELECT generate_series(1, 20000)")
	stopped := int64(0)
	r.run(restream.Options{MaxLag: lag(t, "200kB"), Progress: at("waiting for inactive slot copy", func(sent int64) {
		stopped = sent
		r.Exec("SELECT pg_drop_replication_slot('copy')")
	})})
	require.Greater(t, stopped, int64(500))
	require.Less(t, stopped, int64(5000))
}

func TestItGoesOnOnceTheSlotIsRead(t *testing.T) {
	t.Parallel()
	for _, limit := range []string{"500kB", "5ms"} {
		t.Run(limit, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, longer)
			waits := 0
			r.run(restream.Options{MaxLag: lag(t, limit), Progress: func(stage string, _, _ int64) {
				if strings.Contains(stage, "slot copy") {
					waits++
					r.read()
				}
			}})
			require.Positive(t, waits)
			r.requireCopied()
		})
	}
}

func TestARowASecondGetsThroughWhileSomebodyLags(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newRig(t, plain)
	var sent []int64
	r.run(restream.Options{MaxLag: lag(t, "1B"), Progress: func(stage string, rows, _ int64) {
		if stage == "sending" {
			if sent = append(sent, rows); len(sent) == 3 {
				r.Exec("SELECT pg_drop_replication_slot('copy')")
			}
		}
	}})
	require.Equal(t, sent[1]+1, sent[2])
}

func TestStandbys(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := rigOn(t, testutil.NewCluster(t, nil).NewDB(t), longer).installed()
	r.Exec("SELECT pg_drop_replication_slot('copy')")
	standby := r.Standby()
	r.Admin.Await("SELECT count(*) = 1 FROM pg_stat_replication WHERE replay_lsn IS NOT NULL")
	options := restream.Options{MaxLag: lag(t, "200kB")}

	r.Exec("SELECT pg_create_physical_replication_slot('far', true)")
	waited := false
	options.Progress = at("waiting for inactive slot far", func(int64) {
		waited = true
		r.Exec("SELECT pg_drop_replication_slot('far')")
	})
	warnings := r.run(options).Warnings
	require.True(t, waited)
	require.Len(t, warnings, 1)
	_, grant, _ := strings.Cut(warnings[0], "1 standby with no slot is not watched: run ")
	r.Admin.Exec(grant)

	standby.AwaitReplay(r.DB)
	_, ok, err := restream.Finished(t.Context(), standby.Pool, r.oid("t"), nil)
	require.NoError(t, err)
	require.False(t, ok)
	_, err = restream.Run(t.Context(), standby.Pool, r.oid("t"), restream.Options{})
	require.Equal(t, "connect to the primary", refusal(t, err).Fix)

	standby.Admin.Exec("SELECT pg_wal_replay_pause()")
	waited = false
	options.Progress = at("waiting for standby", func(sent int64) {
		waited = true
		require.Less(t, sent, int64(20000))
		standby.Admin.Exec("SELECT pg_wal_replay_resume()")
	})
	require.Empty(t, r.run(options).Warnings)
	require.True(t, waited)
}

func TestALogicalConnectionIsNoStandby(t *testing.T) {
	t.Parallel()
	r := newRig(t, plain)
	config := r.Pool.Config().ConnConfig.Config.Copy()
	config.RuntimeParams["replication"] = "database"
	conn, err := pgconn.ConnectConfig(t.Context(), config)
	require.NoError(t, err)
	defer conn.Close(t.Context())
	limit, err := restream.ParseLag(restream.DefaultMaxLag)
	require.NoError(t, err)
	require.Empty(t, r.run(restream.Options{MaxLag: limit}).Warnings)
}
