package commands_test

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/standin"
)

// newBusyShop has writes going on. With none, Electric confirms its slot only every 15 s.
func newBusyShop(t *testing.T) *shop {
	t.Helper()
	s := newShop(t)
	s.db.Exec("ALTER TABLE early REPLICA IDENTITY FULL; ALTER TABLE late REPLICA IDENTITY FULL")
	s.db.Exec("CREATE TABLE pulse AS SELECT 0 n")
	s.electric.Subscribe("pulse", "where", "n < 0")
	s.db.Write(1, func(ctx context.Context, conn *pgx.Conn, _ *rand.Rand) error {
		_, err := conn.Exec(ctx, "UPDATE pulse SET n = n + 1")
		return err
	})
	return s
}

func (s *shop) copies(code int, args ...string) []notify.Copy {
	s.t.Helper()
	r := s.start(append([]string{"--json", "verify"}, args...)...)
	s.finish(r, code)
	var report struct{ Copies []notify.Copy }
	require.NoError(s.t, json.Unmarshal(r.stdout.Bytes(), &report))
	return report.Copies
}

func TestVerifyShapeDiffersUntilItsFixIsPasted(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	for name, want := range map[string]string{
		"rewrite":    "2 of 2 rows (0 missing, 2 wrong, 0 extra)",
		"enum label": "2 of 2 rows (0 missing, 2 wrong, 0 extra)",
		"detach":     "1 of 1 row (0 missing, 0 wrong, 1 extra)",
		"drop":       "2 of 0 rows (0 missing, 0 wrong, 2 extra)",
	} {
		t.Run(name, func(t *testing.T) {
			s, change := newBusyShop(t), shopChanges[name]
			verify := []string{"verify", "--electric", "main=" + s.electric.URL + "?secret=" + url.QueryEscape(standin.Secret), "--shape", change.table}
			require.Contains(t, s.run(0, verify...), "equal       public."+change.table+" on main: 2 rows")
			s.db.Exec(change.sql)
			output := s.run(4, verify...)
			require.Contains(t, output, "DIFFERS     public."+change.table+" on main: "+want)

			_, fix, _ := strings.Cut(output, "fix: ")
			fix, _, _ = strings.Cut(fix, "\n")
			require.Equal(t, `shapedrop notify "public"."`+change.table+`" --electric main=`+s.electric.URL+" --electric-stream-id "+s.db.Name,
				strings.ReplaceAll(fix, "'", ""))
			shell := exec.CommandContext(t.Context(), "sh", "-c", fix)
			shell.Env = append(os.Environ(), s.env...)
			said, err := shell.CombinedOutput()
			require.NoError(t, err, string(said))
			if name == "drop" {
				require.Contains(t, s.run(3, verify...), "UNREADABLE  public.items on main")
			} else {
				s.run(0, verify...)
			}
		})
	}
}

func TestVerifyNamesEachShape(t *testing.T) {
	s := newBusyShop(t)
	shapes := []string{"--shape", "items", "--shape", "items?where=price%2B1 > 2&columns=id", "--shape", "events"}
	names := func(tables ...string) (names []string) {
		for _, c := range s.copies(0, append(shapes, tables...)...) {
			names = append(names, c.Shape)
		}
		return names
	}
	items := []string{"public.items", "public.items?columns=id&where=price%2B1 > 2"}
	require.Equal(t, append(items, "public.events"), names())
	require.Equal(t, items, names("items", "public.items"))
	require.Equal(t, []string{"public.events"}, names("early"))
	require.Contains(t, s.run(3, "verify", "--shape", "items", "others"), "no --shape is on it")
	require.Contains(t, s.run(0, "verify", "--shape", "items?where=id = 1 /* \x1b[2J */"), `public.items?where=id = 1 /* \x1b[2J */ on `)
	require.Empty(t, s.electric.Filters("others"))
}

func TestVerifySkipsAnElectricWithNoShapeNamed(t *testing.T) {
	testutil.Slow(t)
	s := newShop(t)
	s.electric.Intercept(func(http.ResponseWriter, *http.Request, http.Handler) { t.Error("Electric was contacted") })
	require.Contains(t, s.run(0, "verify"), s.electric.URL+": skipped, since it holds nothing that can be read")
	require.Empty(t, s.copies(0, "items"))
}
