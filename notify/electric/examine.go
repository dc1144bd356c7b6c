package electric

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
)

var secretProblem = notify.Problem{
	What: "Electric refused the secret (401)",
	Fix:  "set ELECTRIC_SECRET to the value that Electric has",
}

// Examine implements notify.Examiner. It creates no shape.
func (t *Target) Examine(ctx context.Context) []notify.Problem {
	var problems []notify.Problem
	greeting := t.api.greet(ctx)
	if errors.Is(greeting, errSecret) {
		problems = append(problems, secretProblem)
	} else if greeting != nil {
		problems = append(problems, notify.Problem{What: greeting.Error(), Fix: "check the URL, and Electric's /v1/health"})
	}
	found, err := t.examineDatabase(ctx, greeting == nil)
	if err != nil {
		found = append(found, notify.Problem{What: err.Error(), Fix: "mend that and look again"})
	}
	return append(problems, found...)
}

func (t *Target) examineDatabase(ctx context.Context, up bool) (problems []notify.Problem, err error) {
	link, err := t.survey(ctx)
	if err != nil {
		return nil, err
	}
	if link.fault != nil {
		return []notify.Problem{*link.fault}, nil
	}
	if up && link.idle {
		problems = append(problems, notify.Problem{
			What: fmt.Sprintf("Electric is active, but nothing reads slot %q", t.slot),
			Fix:  "pass its ELECTRIC_REPLICATION_STREAM_ID as --electric-stream-id",
		})
	}
	members, err := t.members(ctx)
	if err != nil {
		return problems, err
	}
	schemas := []string{"public"}
	for _, member := range members {
		if member.schema == "shapedrop" {
			problems = append(problems, notify.Problem{
				What: fmt.Sprintf("publication %q holds %s, and an UPDATE of it can make Electric drop every shape", t.publication, member),
				Fix:  fmt.Sprintf("ALTER PUBLICATION %s DROP TABLE %s", pgx.Identifier{t.publication}.Sanitize(), member),
			})
		} else if !slices.Contains(schemas, member.schema) {
			schemas = append(schemas, member.schema)
		}
	}
	if t.options.NoDecoy {
		return problems, nil
	}
	refusals, err := t.foreseeRefusals(ctx, schemas, up)
	for _, r := range refusals {
		if problem := (notify.Problem{What: "no decoy can be sent: " + r.What, Fix: r.Fix}); !slices.Contains(problems, problem) {
			problems = append(problems, problem)
		}
	}
	return problems, err
}

func (t *Target) foreseeRefusals(ctx context.Context, schemas []string, up bool) (refusals []*refusal, err error) {
	if up {
		old, err := t.tooOld(ctx)
		if err != nil {
			return nil, err
		}
		if old != nil {
			refusals = append(refusals, old)
		}
	}
	for _, schema := range schemas {
		found, err := t.guard(ctx, t.db, schema, nil)
		if err != nil {
			return refusals, err
		}
		refusals = append(refusals, found...)
	}
	var count int
	var first string
	err = t.db.QueryRow(ctx, `
		SELECT count(*), coalesce(min(format('%I.%I', nspname, relname)), '')
		FROM pg_publication p JOIN pg_publication_rel m ON m.prpubid = p.oid
		JOIN pg_class c ON c.oid = m.prrelid JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE p.pubname = $1 AND NOT (pg_has_role(c.relowner, 'USAGE') AND has_schema_privilege(n.oid, 'CREATE'))`,
		t.publication).Scan(&count, &first)
	if count > 0 {
		refusals = append(refusals, &refusal{
			What: fmt.Sprintf("this role cannot rename %d of Electric's tables, such as %s", count, first),
			Fix:  rightsAdvice,
		})
	}
	return refusals, err
}
