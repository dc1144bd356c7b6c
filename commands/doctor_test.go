package commands_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/standin"
)

func TestDoctorNamesEachSlotUntilItsFlagIsGiven(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db, replica := testutil.NewPair(t)
	db.Exec("CREATE PUBLICATION shop")
	subscription := replica.Subscribe(db, "shop", "")
	electric := standin.Start(t, db, standin.Options{Temporary: true})
	db.Await("SELECT count(*) = 2 FROM pg_replication_slots WHERE active AND database = current_database()")
	doctor := func(subscribers []*testutil.DB, args ...string) string {
		return withSubscribers(t, 0, db, subscribers, append([]string{"doctor", "--fail-on", "never"}, args...)...)
	}

	output := doctor(nil, "--electric", electric.URL)
	require.Regexp(t, "slot "+subscription+", .*\n +fix: pass --subscriber URL\n", output)
	require.NotContains(t, output, "pass --electric")

	output = doctor([]*testutil.DB{replica})
	require.Contains(t, output, "fix: pass --electric URL\n")
	require.NotContains(t, output, "pass --subscriber")

	require.Contains(t, doctor([]*testutil.DB{replica}, "--electric", electric.URL), "ok       readers: ")
}
