package migrate_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/migrate"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestErrorLine(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := shop(t)
	for file, want := range map[string]string{
		up + "SELECT 1;\n\n-- why\nSELECT 1/0;":                                     "x.sql:5: division by zero",
		up + "SELECT 'é',\n-- why\n\n  nope;":                                       "x.sql:5: column \"nope\"",
		up + "SELECT 1;\n  \n-- why\nSELECT\nnope;":                                 "x.sql:6: column \"nope\"",
		up + "SELECT 1;\nSELECT 1;\nSELECT 1; SELECT nope;":                         "x.sql:4: column \"nope\"",
		up + "-- +goose StatementBegin\nSELECT 1;\nnope;\n-- +goose StatementEnd":   "x.sql:4: syntax error",
		up + "-- +goose StatementBegin\nSELECT 1;\n\n-- +goose StatementEnd\nnope;": "x.sql:6: syntax error",
		up + "SELECT 1;\nSELECT\n2\n\n-- +goose Down\nSELECT 1;":                    "x.sql:4: the statement has no end",
		up + "SELECT 1,\n-- +goose ENVSUB OFF\nnope;":                               "x.sql:4: column \"nope\"",
		up + "SELECT 1;\n-- +goose Sideways":                                        "x.sql:3: goose does not know this annotation",
		up + "SELECT 1;\nDO $$ BEGIN\nPERFORM 1;\nEND $$;":                          "x.sql:3: goose ends this statement at the semicolon on line 4",
		up + "VACUUM;":           "put -- +goose NO TRANSACTION in it",
		up + "SELECT 'caf\xe9';": "Save it as UTF-8",
		"SELECT 1;":              "start the file with -- +goose Up",
		"-\x00-\x00":             "save it as UTF-8",
	} {
		for _, ending := range []string{"\n", "\r\n"} {
			_, err := open(t, db, migrate.Options{FS: folder("1_x.sql", strings.ReplaceAll(file, "\n", ending))}).Up(t.Context())
			require.ErrorContains(t, err, want, file)
		}
	}
}

func TestEncodings(t *testing.T) {
	t.Parallel()
	db := shop(t)
	const text = "-- +goose Up\r\nCOMMENT ON TABLE a IS 'naïve\r\n😀';\r\n-- +goose Down\r\nCOMMENT ON TABLE a IS NULL;"
	little, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	big, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(text)
	for _, file := range []string{text, "\ufeff" + text, little, big} {
		m := open(t, db, migrate.Options{FS: folder("1_x.sql", file)})
		_, err := m.Up(t.Context())
		require.NoError(t, err)
		require.Equal(t, "naïve\n😀", db.Value("SELECT obj_description('a'::regclass)"))
		_, err = m.Down(t.Context())
		require.NoError(t, err)
		require.Empty(t, db.Value("SELECT obj_description('a'::regclass)"))
	}
}

func TestSubstitutedValuesStayOutOfErrors(t *testing.T) {
	testutil.Slow(t)
	db := shop(t)
	for _, secret := range []string{"Zq7Zq7Zq7", "Zq7", "x'Zq7!Zq7", `Zq7"Zq7\Zq7`, "Zq7Z\nZq7Z", strings.Repeat("Zq7", 40)} {
		t.Setenv("SECRET", secret)
		for _, statement := range []string{
			"SELECT '${SECRET}'::int;", "SELECT * FROM ${SECRET};", `SET ROLE "$SECRET";`, "SELECT '${SECRET}'",
			"SELECT 'pin${SECRET}x$SECRET'::int;", "SELECT ${SECRET}();", "SELECT 'a ${SECRET} b'::int;",
		} {
			_, err := open(t, db, migrate.Options{FS: folder("1_x.sql", up+"-- +goose ENVSUB ON\n"+statement)}).Up(t.Context())
			require.Error(t, err)
			require.NotContains(t, strings.ToLower(err.Error()), "zq7", statement)
		}
	}
}

func TestAnnotationsFoldAsInGoose(t *testing.T) {
	t.Setenv("SECRET", "hunter2")
	_, err := open(t, shop(t), migrate.Options{FS: folder("1_x.sql", up+"-- +goose ENVſUB ON\nSELECT '${SECRET}'::int;")}).Up(t.Context())

	require.ErrorContains(t, err, `"${SECRET}"`)
}

func TestAnEarlierFilesValueStaysOutOfErrors(t *testing.T) {
	t.Setenv("PIN", "in")
	_, err := open(t, shop(t), migrate.Options{FS: folder(
		"1_x.sql", up+"-- +goose ENVSUB ON\nCREATE TABLE pins AS SELECT '${PIN}' AS pin;", "2_y.sql", up+"SELECT pin::int FROM pins;"),
	}).Up(t.Context())

	require.ErrorContains(t, err, `2_y.sql:2: invalid input syntax for type integer: "${PIN}"`)
}

func TestSubstitutedValuesStayOutOfMarkers(t *testing.T) {
	db := shop(t)
	t.Setenv("SECRET", "hunter2")
	_, err := open(t, db, migrate.Options{
		FS: folder("1_x.sql", up+"-- +goose ENVSUB ON\nALTER TABLE a ADD key text DEFAULT '${SECRET}';"),
	}).Up(t.Context())

	require.NoError(t, err)
	require.Equal(t, "hunter2", db.Value("SELECT key FROM a"))
	require.Equal(t, "columns|f", db.Value("SELECT kind, m::text LIKE '%hunter2%' FROM shapedrop.markers m"))
}

func TestMisnamedFilesAreReported(t *testing.T) {
	t.Parallel()
	var said []string
	ctx := notify.WithProgress(context.Background(), func(message string) { said = append(said, strings.Fields(message)[0]) })
	files, err := migrate.Files(ctx, folder(
		"1_a.sql", "", "2_b.SQL", "", "3_c.sql.txt", "", "4_d", "", "5_e.psql", "",
		"README.md", "", "main.go", "", "6_f_test.go", "", "2024_old/1_a.sql", ""))

	require.NoError(t, err)
	require.Equal(t, []migrate.File{{Version: 1, Name: "1_a.sql"}}, files)
	require.Equal(t, []string{"2_b.SQL", "3_c.sql.txt", "4_d", "5_e.psql"}, said)
}
