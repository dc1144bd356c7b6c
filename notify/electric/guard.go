package electric

import (
	"context"
	_ "embed"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/sql"
)

// refusal is a reason not to send the decoy that will stand until someone acts.
type refusal notify.Problem

func (r *refusal) Error() string { return r.What }

//go:embed guard.sql
var guardSQL string

// guard lists the reasons not to truncate decoys with these names, which need
// not exist yet. The TRUNCATE carries a real table's name, so anyone who is
// sent it, other than Electric, may empty their copy of that table.
func (t *Target) guard(ctx context.Context, db sql.DB, schema string, tables []string) ([]*refusal, error) {
	slots, _ := t.named()
	rows, _ := db.Query(ctx, guardSQL,
		t.publication, slots, append([]string{}, t.options.Vouched...), schema, append([]string{}, tables...))
	refusals, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (*refusal, error) {
		var danger, who string
		err := row.Scan(&danger, &who)
		return refuse(danger, who), err
	})
	if err != nil {
		return nil, fmt.Errorf("check who would see the decoy: %w", err)
	}
	return refusals, nil
}

func refuse(danger, who string) *refusal {
	const vouch = "if a TRUNCATE that never happened cannot harm what it feeds, pass --electric-vouch %q"
	switch danger {
	case "slot":
		return &refusal{
			What: fmt.Sprintf("slot %q might be sent the decoy's TRUNCATE", who),
			Fix:  fmt.Sprintf("name it with --electric if it is an Electric's; or, "+vouch, who),
		}
	case "standby":
		return &refusal{
			What: fmt.Sprintf("standby %q might have logical slots, which cannot be seen from here", who),
			Fix:  fmt.Sprintf(vouch, who),
		}
	case "publication":
		return &refusal{
			What: fmt.Sprintf("publication %q would carry the decoy's TRUNCATE", who),
			Fix:  "have that publication list its tables by name",
		}
	case "owner":
		return &refusal{
			What: fmt.Sprintf("this role does not own publication %q", who),
			Fix:  "GRANT the role that owns it to this one",
		}
	}
	return &refusal{
		What: fmt.Sprintf("publication %q is missing, or does not publish truncates", who),
		Fix:  "set its publish option to 'insert, update, delete, truncate'",
	}
}

// tooOld refuses if an Electric that reads our publication would crash on the
// TRUNCATE of a table that is gone, and so stall all its shapes.
func (t *Target) tooOld(ctx context.Context) (*refusal, error) {
	for _, instance := range t.instances {
		if instance.publication != t.publication || instance != t && instance.slot == t.slot {
			continue
		}
		if instance != t {
			if err := instance.api.greet(ctx); err != nil {
				return nil, errors.New(instance.name + " shares the publication, and its version is needed: " + err.Error())
			}
		}
		if version := instance.api.version(); !version.atLeast(survivesDecoy) {
			return &refusal{
				What: fmt.Sprintf("%s runs %s, and before 1.7.3 the decoy stalls Electric", instance.name, version),
				Fix:  "upgrade Electric",
			}, nil
		}
	}
	return nil, nil
}
