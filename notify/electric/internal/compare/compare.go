package compare

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/electric/internal/api"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

//go:embed compare.sql
var compareQuery string

// Load stores the changes that the snapshot sees, until next returns io.EOF.
func (s *Snapshot) Load(ctx context.Context, next func() (api.Message, error)) error {
	// CopyFrom would return only the server's echo of this error.
	var failure error
	_, err := s.tx.CopyFrom(ctx, pgx.Identifier{"pg_temp", "shapedrop_log"}, []string{"place", "key", "operation", "value"},
		pgx.CopyFromFunc(func() ([]any, error) {
			m, err := next()
			for err == nil && !s.Sees(m) {
				m, err = next()
			}
			if err != nil {
				if !errors.Is(err, io.EOF) {
					failure = err
				}
				return nil, nil
			}
			if s.loaded++; s.loaded == 1 {
				var row map[string]json.RawMessage
				_ = json.Unmarshal(m.Value, &row) // The comparison fails on what is no object.
				s.served = slices.Sorted(maps.Keys(row))
			}
			return []any{s.loaded, m.Key, m.Headers.Operation, []byte(m.Value)}, nil
		}))
	return cmp.Or(failure, err)
}

// Compare applies what was loaded, and holds the result against the table. It leaves
// the Copy's names and Fix to the caller.
func (s *Snapshot) Compare(ctx context.Context) (c notify.Copy, _ error) {
	source := "pg_temp.shapedrop_rows"
	if s.gone != "" {
		source, s.columns, s.key = "(SELECT WHERE false) nothing", nil, nil
	}
	var names []string
	for _, column := range s.columns {
		names = append(names, column.Name)
	}
	inTable := func(name string) string { return pg.Ident(name) + "::text" }
	inShape := func(name string) string { return "(value ->> " + pg.Literal(name) + ")" }
	query := strings.NewReplacer("{source}", source,
		"{table key}", s.spell(s.key, inTable), "{table row}", s.spell(names, inTable),
		"{shape key}", s.spell(s.key, inShape), "{shape row}", s.spell(names, inShape)).Replace(compareQuery)
	var samples []struct {
		Key  []string
		Kind string
	}
	var strays bool
	err := s.tx.QueryRow(ctx, query, append([]string{}, names...), s.key != nil).Scan(&c.Rows, &c.Missing, &c.Wrong, &c.Extra, &samples, &strays)
	if err != nil {
		return c, fmt.Errorf("compare the rows: %w", err)
	}
	for _, sample := range samples {
		c.Keys = append(c.Keys, fmt.Sprintf("(%s)=(%s) is %s", strings.Join(s.key, ", "), strings.Join(sample.Key, ", "), sample.Kind))
	}
	c.State, c.Differing = notify.Differs, c.Missing+c.Wrong+c.Extra
	switch lacks, keeps := without(names, s.served), without(s.served, names); {
	case s.gone != "":
		c.Note = "it is still served, though " + s.gone
	case c.Differing == 0:
		c.State = notify.Equal
	case len(keeps) > 0:
		c.Note = "it still has " + display.Names("column", keeps)
	case len(lacks) > 0 && s.loaded > 0:
		c.Note = "it lacks " + display.Names("column", lacks)
	case strays:
		c.Note = "its log changes rows under keys that it never inserted. On a partitioned table, or with a bool or an inet in the key, " +
			"that is a fault of Electric's, and a purge lasts only until the next update or delete"
	}
	return c, nil
}

// spellings hold, by type, the SQL that gives a value one spelling where it has two.
// Electric casts a shape's first rows to text, while the stream has the type's output.
var spellings = map[uint32]string{
	pgtype.BoolOID:   `CASE %[1]s WHEN 'true' THEN 't' WHEN 'false' THEN 'f' ELSE %[1]s END`,
	pgtype.BPCharOID: `rtrim(%s, ' ')`,
	pgtype.InetOID:   `regexp_replace(%s, '^([0-9.]+)/32$|/128$', '\1')`,
	pgtype.XMLOID:    `regexp_replace(%s, '^(<\?xml\s[^>]*>)?\n*', '')`,
}

// spell returns the SQL for an array of the named columns, given that for one as text.
func (s *Snapshot) spell(names []string, text func(name string) string) string {
	values := make([]string, len(names))
	for _, column := range s.columns {
		if i := slices.Index(names, column.Name); i >= 0 {
			base, _ := s.catalog.Unwrap(column.Part)
			values[i] = fmt.Sprintf(cmp.Or(spellings[base.TypeOID], "%s"), text(column.Name)+` COLLATE "C"`)
		}
	}
	return "ARRAY[" + strings.Join(values, ", ") + "]::text[]"
}

func without(names, others []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(others, name) })
}
