package goosefile

import (
	"context"
	dbsql "database/sql"
	"database/sql/driver"
	"errors"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/pressly/goose/v3"
	"github.com/stretchr/testify/require"
)

const (
	up, down   = "-- +goose Up\n", "-- +goose Down\n"
	begin, end = "-- +goose StatementBegin\n", "-- +goose StatementEnd\n"
	envsub     = "-- +goose ENVSUB ON\n"
)

// accepted gives the first lines of each file's Up statements.
var accepted = map[string][]int{
	up + "-- \x00\nSELECT 1;\n" + down + "\x00":                  {3},
	up + "SELECT 1;\n" + down + "SELECT 2":                       {2},
	" \n-- why\n" + up + " \n-- why\nSELECT\n1; -- so\n2;--\n;":  {6, 8},
	up + begin + "SELECT 1;\nSELECT 2\n" + end + "SELECT 3;":     {3, 6},
	up + begin + end + "SELECT\n1;":                              {4, 5},
	up + "SELECT\n" + begin + "1;\n" + end + " \n" + down:        {2},
	up + envsub + "SELECT 1${UNSET:-;}\nSELECT 2;":               {3, 4},
	"--+goose UP\r\n-- +goose NO TRANſACTION\r\n\r\r\nVACUUM;\r": {4},
}

// refused gives the line at fault.
var refused = map[string]int{
	"":                                  0,
	"\nSELECT 1;":                       2,
	down:                                1,
	up + "SELECT 1\n-- \x00\n;":         3,
	up + up:                             2,
	up + down + down:                    3,
	up + " " + down:                     2,
	up + "-- +goose":                    2,
	up + "SELECT\n1\n\n":                3,
	up + "SELECT 1\n" + down:            2,
	up + begin + "SELECT 1;":            2,
	up + begin + "SELECT 1;\n" + down:   2,
	up + "SELECT 1;\n" + end:            3,
	up + envsub + "SELECT '${UNSET?}';": 3,
	up + strings.Repeat(";", maxLine):   2,
}

func TestStatements(t *testing.T) {
	for text, want := range accepted {
		decoded, err := Decode([]byte(text))
		require.NoError(t, err, text)
		statements, err := Split(decoded).Half(false).Statements(os.LookupEnv)
		require.NoError(t, err, text)
		var starts []int
		for _, s := range statements {
			starts = append(starts, s.First)
		}
		require.Equal(t, want, starts, text)
	}
	for text, want := range refused {
		_, err := Split(text).Half(false).Statements(os.LookupEnv)
		var syntax *SyntaxError
		require.ErrorAs(t, err, &syntax, "%.80s", text)
		require.Equal(t, want, syntax.Line, "%.80s", text)
	}
}

func TestCutBody(t *testing.T) {
	const body = "DO $$ BEGIN\nPERFORM 1;\nEND $$;\n"
	for text, want := range map[string]int{
		"SELECT 1;\n" + body: 3,
		"CREATE FUNCTION f() RETURNS int BEGIN ATOMIC\nSELECT 1;\nEND;": 2,
		"SELECT 'a;\nb';":                2,
		begin + body + end:               0,
		"DO $$ BEGIN PERFORM 1; END $$;": 0,
		"SELECT (1;\nSELECT 2;":          0,
	} {
		file := Split(up + text)
		statements, err := file.Statements(os.LookupEnv)
		require.NoError(t, err)
		if cut := file.CutBody(statements); want == 0 {
			require.Nil(t, cut, text)
		} else {
			require.NotNil(t, cut, text)
			require.Equal(t, want, cut.Line, text)
		}
	}
}

func TestLineAt(t *testing.T) {
	file := Split(up + " \n-- why\nSELECT 1,\n" + envsub + "2;")
	require.Equal(t, 4, file.LineAt(4, ""))
	require.Equal(t, 4, file.LineAt(4, "-- why\nS"))
	require.Equal(t, 6, file.LineAt(4, "-- why\nSELECT 1,\n2"))
}

// FuzzAgainstGoose has goose run each half, on a driver that only records.
func FuzzAgainstGoose(f *testing.F) {
	for text := range accepted {
		f.Add([]byte(text))
	}
	for text := range refused {
		f.Add([]byte(text))
	}
	f.Add([]byte("\xff\xfe-\x00-\x00"))
	f.Add([]byte("\ufeff\ufeff" + up + envsub + begin + "SELECT '${HOME}' ${A:-$B} $$;\n${C:--- +goose ENVSUB ON}\n" + end))
	f.Fuzz(func(t *testing.T, data []byte) {
		text, err := Decode(data)
		if err != nil {
			return
		}
		file := Split(text)
		for _, down := range []bool{false, true} {
			half := file.Half(down)
			require.Len(t, half, len(file), "a line has moved")
			ran := &recorder{}
			db := dbsql.OpenDB(ran)
			provider, err := goose.NewProvider(goose.DialectPostgres, db, fstest.MapFS{"1_x.sql": {Data: []byte(half.String())}},
				goose.WithDisableVersioning(true))
			require.NoError(t, err)
			_, refusal := provider.ApplyVersion(t.Context(), 1, !down)
			require.NoError(t, db.Close())

			statements, err := half.Statements(os.LookupEnv)
			if strings.Contains(strings.Join(ran.statements, ""), "\x00") {
				require.Error(t, err, "the protocol cannot carry a NUL")
				continue
			}
			require.Equal(t, refusal == nil, err == nil, "goose: %.200v; ours: %v", refusal, err)
			require.Len(t, statements, len(ran.statements))
			require.Equal(t, ran.began, err == nil && file.Line(NoTransaction) == 0)
			for i, s := range statements {
				require.Equal(t, file[s.First-1], half[s.First-1])
				if file.Line(EnvsubOn) == 0 && isCode(ran.statements[i]) {
					require.Equal(t, strings.Fields(ran.statements[i]), strings.Fields(half.SQL(s)))
				}
			}
		}
		substituted, _ := file.Substitute(map[string]string{"A": "a"})
		require.Len(t, Split(substituted.String()), len(file))
		require.Zero(t, Split(substituted.String()).Line(EnvsubOn), "goose would read our environment")
	})
}

// recorder is a connector, its one connection, and that connection's transaction.
type recorder struct {
	statements []string
	began      bool
}

func (r *recorder) Connect(context.Context) (driver.Conn, error) { return r, nil }
func (r *recorder) Driver() driver.Driver                        { return nil }
func (r *recorder) Prepare(string) (driver.Stmt, error)          { return nil, errors.ErrUnsupported }
func (r *recorder) Close() error                                 { return nil }
func (r *recorder) Commit() error                                { return nil }
func (r *recorder) Rollback() error                              { return nil }

func (r *recorder) Begin() (driver.Tx, error) {
	r.began = true
	return r, nil
}

func (r *recorder) ExecContext(_ context.Context, sql string, _ []driver.NamedValue) (driver.Result, error) {
	r.statements = append(r.statements, sql)
	return driver.ResultNoRows, nil
}
