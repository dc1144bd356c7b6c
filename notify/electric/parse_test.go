package electric

import (
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

func TestParseShape(t *testing.T) {
	for text, want := range map[string]string{
		"Élan$1.E":                        `table="Élan$1"."e"`,
		"Items":                           `table="public"."items"`,
		`app."It""s?.x"?columns=id,title`: `columns=id,title&table="app"."It""s?.x"`,
		"t?where=a = $1&params[1]=5%25":   `params[1]=5%&table="public"."t"&where=a = $1`,
	} {
		shape, err := parseShape(text)
		require.NoError(t, err, text)
		got, err := url.QueryUnescape(shape.definition)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	for _, text := range []string{
		"", "a.b.c", `"open`, "t where x", "t?secret=hush", "t?offset=-1", "t?where=a&where=b", "t?where=5%", strings.Repeat("n", 64),
	} {
		_, err := parseShapes([]string{text})
		require.Error(t, err, text)
		require.NotContains(t, err.Error(), "hush")
	}
}

func FuzzParseShape(f *testing.F) {
	for _, seed := range []string{"t", `a."B""c"?where=x%3D1&columns=id`, "é$?params[1]=", `""`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		shape, err := parseShape(text)
		if err != nil {
			return
		}
		query, err := url.ParseQuery(shape.definition)
		require.NoError(t, err)
		query.Del("table")
		again, err := parseShape(shape.table.String() + "?" + query.Encode())
		require.NoError(t, err)
		require.Equal(t, shape, again)
	})
}

func TestNew(t *testing.T) {
	targets, err := New(nil, []Instance{{URL: "https://me:pw@sync.invalid/a/v1/shape/?secret=hush"}}, Options{})
	require.NoError(t, err)
	require.Equal(t, "https://sync.invalid/a", targets[0].Name())

	for want, instances := range map[string][]Instance{
		"must be like":         {{URL: "localhost:3000?secret=hush"}},
		"@ after the host":     {{URL: "http://me:1/hush@a.invalid"}},
		"start the query with": {{URL: "http://a.invalid/v1/shape&secret=hush"}},
		"a name of its own":    {{URL: "http://a.invalid"}, {URL: "http://a.invalid/?secret=hush"}},
		"carries the markers":  {{URL: "http://a.invalid", Publication: "shapedrop"}},
	} {
		_, err := New(nil, instances, Options{})
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "hush")
	}
}

// A later release has to finish the purges that an earlier one stored.
func TestStoredNotesKeepTheirForm(t *testing.T) {
	const stored = `{"markers":["m"],"last_seq":7,"started":"2030-01-02T03:04:05Z","unused_in":1,"armed":true,
		"canary":{"query":"where=false","handle":"1-1","relid":42,"taken":"2030-01-02T03:04:06Z","membership":2,"fate":"alive"},
		"named":[{"query":"where=true","handle":"2-2","relid":42,"taken":"2030-01-02T03:04:07Z"}],
		"seen_alive":"2030-01-02T03:04:08Z","sent":"2030-01-02T03:04:09Z","sender":"run","barrier":27523528,
		"busy":3,"survived":true,"lost":true,"evidence":"consumed","note":"passed"}`
	p := &tablePurge{name: pg.Name{Schema: "public", Table: "items"}, relID: 42, markers: []notify.Marker{{ID: "m"}}}
	p.resume([]byte(stored), nil)
	require.JSONEq(t, stored, p.encode())
	require.Equal(t, `purge 42 "public"."items"`, p.key())
	require.Equal(t, `canary "public"."items"`, preparedKey(p.name))
}
