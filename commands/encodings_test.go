package commands_test

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

func TestANameThatIsNotUTF8(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	for encoding, want := range map[string]string{"SQL_ASCII": "caf\uFFFD", "LATIN1": "café"} {
		t.Run(encoding, func(t *testing.T) {
			t.Parallel()
			home, receiver := testutil.NewDB(t), testutil.NewReceiver(t)
			name := home.Name + "_encoded"
			home.Admin.Exec("CREATE DATABASE " + name + " OWNER app TEMPLATE template0 LOCALE 'C' ENCODING " + encoding)
			db := testutil.Open(t, strings.Replace(home.URL, "/"+home.Name, "/"+name, 1))
			db.Exec(`DO $$ BEGIN EXECUTE format('CREATE TABLE %I (%1$I int PRIMARY KEY)', E'caf\xe9'); END $$`)
			dir := testutil.Dir(t, map[string]string{"1_alter.sql": `-- +goose Up
				DO $$ BEGIN EXECUTE format('ALTER TABLE %I ADD "é" int', E'caf\xe9'); END $$;`})
			harmless := testutil.Dir(t, map[string]string{"1_new.sql": "-- +goose Up\nSELECT 1;"})

			for _, command := range [][]string{{"check", "--dir", harmless}, {"up"}, {"markers", "--json"}, {"reconcile"}} {
				got := runIn(t, dir, []string{"DATABASE_URL=" + db.URL, "SHAPEDROP_WEBHOOK=" + receiver.URL, "SHAPEDROP_PG_BINDIR=" + home.Cluster.BinDir()},
					"shapedrop", command...)
				require.Zero(t, got.code, got.output)
				require.True(t, utf8.ValidString(got.output), got.output)
			}

			require.Len(t, receiver.Purged(), 1)
			require.Equal(t, want, receiver.Purged()[0].Table)
			require.NotNil(t, receiver.Purged()[0].LSN)
			require.True(t, utf8.Valid(receiver.Requests()[0].Body))
		})
	}
}
