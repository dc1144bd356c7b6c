package publish

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// savedPrefix starts our line of a publication's comment.
const savedPrefix = "shapedrop keeps these limits for tables that may come back: "

// savedLimits holds the limits of tables that have left the publications, so that one
// which comes back, in any later run, does not publish more than it did. It lives
// in a publication's comment: that commits with the migration, is dumped with the
// publication, and can be written by nobody but its owner.
type savedLimits struct {
	publication string
	// comment is as it was read, and theirs is the part that is not ours.
	comment, theirs string
	tables          []kept
}

type kept struct {
	Table string `json:"table"`
	// OID finds a table that was renamed. It is 0 for one that was dropped.
	OID uint32 `json:"oid,omitempty"`
	limits
}

func (u *upkeep) readSaved(ctx context.Context, conn *pgx.Conn) (*savedLimits, error) {
	publication := u.publications()[0]
	var comment string
	err := conn.QueryRow(ctx, `SELECT coalesce(obj_description(oid, 'pg_publication'), '') FROM pg_publication WHERE pubname = $1::text`,
		publication).Scan(&comment)
	if err != nil {
		return nil, fmt.Errorf("read the comment on publication %s: %w", pg.Ident(publication), err)
	}
	return parseSaved(publication, comment)
}

func parseSaved(publication, comment string) (*savedLimits, error) {
	m := &savedLimits{publication: publication, comment: comment}
	var theirs []string
	for line := range strings.SplitSeq(comment, "\n") {
		encoded, ours := strings.CutPrefix(line, savedPrefix)
		if !ours {
			theirs = append(theirs, line)
			continue
		}
		var tables []kept
		if err := json.Unmarshal([]byte(encoded), &tables); err != nil {
			return nil, fmt.Errorf("shapedrop's line in the comment on publication %s is damaged: mend or delete it: %w", pg.Ident(publication), err)
		}
		m.tables = append(m.tables, tables...)
	}
	m.theirs = strings.Join(theirs, "\n")
	return m, nil
}

func (m *savedLimits) keep(k kept) {
	m.tables = slices.DeleteFunc(m.tables, func(old kept) bool { return old.Table == k.Table })
	if !k.none() {
		m.tables = append(m.tables, k)
	}
}

// take forgets and returns the limits of t, if there are any.
func (m *savedLimits) take(t *table) limits {
	at := slices.IndexFunc(m.tables, func(k kept) bool { return k.OID == t.OID })
	if at < 0 {
		at = slices.IndexFunc(m.tables, func(k kept) bool { return k.Table == t.Label })
	}
	if at < 0 {
		return limits{}
	}
	taken := m.tables[at].limits
	m.tables = slices.Delete(m.tables, at, at+1)
	return taken
}

func (m *savedLimits) text() (string, error) {
	if len(m.tables) == 0 {
		return m.theirs, nil
	}
	var text strings.Builder
	if m.theirs != "" {
		text.WriteString(m.theirs + "\n")
	}
	text.WriteString(savedPrefix)
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(m.tables)
	return strings.TrimSuffix(text.String(), "\n"), err
}

func (m *savedLimits) save(ctx context.Context, conn *pgx.Conn) error {
	text, err := m.text()
	if err != nil || text == m.comment {
		return err
	}
	var statement string
	err = conn.QueryRow(ctx, `SELECT format('COMMENT ON PUBLICATION %I IS %L', $1::text, $2::text)`, m.publication, text).Scan(&statement)
	if err == nil {
		_, err = conn.Exec(ctx, statement)
	}
	if err != nil {
		return fmt.Errorf("write the comment on publication %s: %w", pg.Ident(m.publication), err)
	}
	return nil
}
