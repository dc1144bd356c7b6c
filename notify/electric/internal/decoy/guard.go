package decoy

import (
	"context"
	_ "embed"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/sql"
)

// Refusal is a reason not to send a decoy that will stand until someone acts.
type Refusal notify.Problem

func (r *Refusal) Error() string { return r.What }

// MissingRight returns the Refusal for a role that may not do what a decoy takes.
func MissingRight(what string) *Refusal {
	return &Refusal{What: what, Fix: "use a role that owns the table and Electric's publication, and may CREATE in the schema"}
}

//go:embed guard.sql
var guardSQL string

const vouch = "if a TRUNCATE that never happened cannot harm what it feeds, pass --electric-vouch NAME"

// dangers words each kind of row that guard.sql returns. NAME stands for its name.
var dangers = map[string]Refusal{
	"slot":        {"slot NAME might be sent the decoy's TRUNCATE", "name it with --electric if it is an Electric's; or, " + vouch},
	"standby":     {"standby NAME might have logical slots, which cannot be seen from here", vouch},
	"publication": {"publication NAME would carry the decoy's TRUNCATE", "have that publication list its tables by name"},
	"owner":       {"this role does not own publication NAME", "GRANT the role that owns it to this one"},
	"truncate":    {"publication NAME is missing, or does not publish truncates", "set its publish option to 'insert, update, delete, truncate'"},
}

// Refusals lists the reasons not to send any decoy in a schema. It takes no lock.
// Send checks again, once its decoys exist.
func (s Sender) Refusals(ctx context.Context, schema string) ([]*Refusal, error) {
	return s.guard(ctx, s.DB, schema, nil)
}

// guard lists the reasons not to truncate decoys with these names. The TRUNCATE
// carries a real table's name, so any other reader may empty its copy of that table.
func (s Sender) guard(ctx context.Context, db sql.DB, schema string, tables []string) ([]*Refusal, error) {
	// A nil slice would be sent as NULL.
	rows, _ := db.Query(ctx, guardSQL, s.Publication, s.Slots, append([]string{}, s.Vouched...), schema, append([]string{}, tables...))
	refusals, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (*Refusal, error) {
		var kind, name string
		err := row.Scan(&kind, &name)
		fill := strings.NewReplacer("NAME", strconv.Quote(name)).Replace
		return &Refusal{What: fill(dangers[kind].What), Fix: fill(dangers[kind].Fix)}, err
	})
	if err != nil {
		return nil, fmt.Errorf("check who would see the decoy: %w", err)
	}
	return refusals, nil
}
