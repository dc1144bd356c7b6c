package testutil_test

import (
	"net/url"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

func TestCopiedClustersDoNotPassForOneAnother(t *testing.T) {
	const identifier = "SELECT system_identifier FROM pg_control_system()"
	publisher, subscriber := testutil.NewPair(t)
	require.NotEqual(t, publisher.Value(identifier), subscriber.Value(identifier))
}

func TestAWrongPasswordIsRefused(t *testing.T) {
	db := testutil.NewDB(t)
	for _, way := range []*testutil.DB{db, db.Admin} {
		address, err := url.Parse(way.URL)
		require.NoError(t, err)
		address.User = url.UserPassword(address.User.Username(), "wrong")
		_, err = pgx.Connect(t.Context(), address.String())
		require.ErrorContains(t, err, "28P01")
	}
}

func TestAClusterIsLentToOneTestAtATime(t *testing.T) {
	var first *testutil.DB
	t.Run("holder", func(holder *testing.T) {
		first = testutil.NewDB(holder)
		holder.Run("its subtest", func(t *testing.T) { require.Same(t, first.Cluster, testutil.NewDB(t).Cluster) })
		t.Run("another test", func(t *testing.T) { require.NotSame(t, first.Cluster, testutil.NewDB(t).Cluster) })
	})
	next := testutil.NewDB(t)
	require.Same(t, first.Cluster, next.Cluster)
	require.Equal(t, next.Name, next.Value("SELECT datname FROM pg_database WHERE datname LIKE 'db%'"))
}
