package publish_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/publish"
	"github.com/shapedrop/shapedrop/testutil"
)

// BenchmarkUpkeep is the time that upkeep adds while a migration holds its locks.
func BenchmarkUpkeep(b *testing.B) {
	for _, tables := range []int{50, 5000} {
		b.Run(fmt.Sprint(tables, " tables"), func(b *testing.B) {
			db := testutil.NewDB(b)
			db.Exec(publications)
			for i := range tables {
				db.Exec(fmt.Sprintf(`CREATE TABLE t%[1]d (id int PRIMARY KEY); ALTER PUBLICATION main ADD TABLE t%[1]d`, i))
			}
			hook, err := publish.Hook(both)
			require.NoError(b, err)
			ctx, conn := b.Context(), db.Conn()
			require.NoError(b, hook.Before(ctx, conn))
			for b.Loop() {
				_, err := conn.Exec(ctx, `BEGIN; CREATE TABLE n (id int PRIMARY KEY)`)
				require.NoError(b, err)
				require.NoError(b, hook.Changed(ctx, conn))
				_, err = conn.Exec(ctx, `ROLLBACK`)
				require.NoError(b, err)
			}
		})
	}
}
