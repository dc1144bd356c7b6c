package electric

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/electric/internal/api"
	"github.com/shapedrop/shapedrop/notify/electric/internal/decoy"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// Examine implements notify.Examiner. It creates no shape.
func (t *Target) Examine(ctx context.Context) (problems []notify.Problem) {
	report := func(what, fix string) {
		if problem := (notify.Problem{What: what, Fix: fix}); !slices.Contains(problems, problem) {
			problems = append(problems, problem)
		}
	}
	err := t.api.CheckActive(ctx)
	if errors.Is(err, api.ErrSecret) {
		problems = append(problems, api.SecretProblem)
	} else if err != nil {
		report(err.Error(), "check the URL, and Electric's /v1/health")
	}
	if err := t.examineDatabase(ctx, err == nil, report); err != nil {
		report(err.Error(), "mend that and look again")
	}
	return problems
}

func (t *Target) examineDatabase(ctx context.Context, active bool, report func(what, fix string)) error {
	slot, err := t.readSlot(ctx)
	switch {
	case err != nil:
		return err
	case slot.problem != nil:
		report(slot.problem.What, slot.problem.Fix)
		return nil
	case active && slot.idle:
		report(fmt.Sprintf("Electric is active, but nothing reads slot %q", t.slot), "pass its ELECTRIC_REPLICATION_STREAM_ID as --electric-stream-id")
	}
	members, err := t.members(ctx)
	for _, m := range members {
		if m.Schema == "shapedrop" {
			report(fmt.Sprintf("publication %q holds %s, and an UPDATE of it can make Electric drop every shape", t.publication, m.Name),
				fmt.Sprintf("ALTER PUBLICATION %s DROP TABLE %s", pg.Ident(t.publication), m.Name))
		}
	}
	if err != nil || t.options.NoDecoy {
		return err
	}
	refusals, err := t.allRefusals(ctx, members, active)
	for _, refused := range refusals {
		report("no decoy can be sent: "+refused.What, refused.Fix)
	}
	return err
}

// allRefusals lists every reason for which a decoy would be refused on one of the
// members, or in schema public. The version is known only if Electric is active.
func (t *Target) allRefusals(ctx context.Context, members []member, active bool) (refusals []*decoy.Refusal, err error) {
	if active {
		if refused, err := t.instanceRefusal(ctx); err != nil {
			return nil, err
		} else if refused != nil {
			refusals = append(refusals, refused)
		}
	}
	var names []pg.Name
	schemas := []string{"public"}
	for _, m := range members {
		if names = append(names, m.Name); m.Schema != "shapedrop" && !slices.Contains(schemas, m.Schema) {
			schemas = append(schemas, m.Schema)
		}
	}
	for _, schema := range schemas {
		found, err := t.decoys.Refusals(ctx, schema)
		if refusals = append(refusals, found...); err != nil {
			return refusals, err
		}
	}
	holders, err := t.decoys.Holders(ctx, names)
	var denied []string
	for i, holder := range holders {
		if !holder.Permitted {
			denied = append(denied, members[i].Label)
		}
	}
	if denied != nil {
		refusals = append(refusals, decoy.MissingRight(fmt.Sprintf("this role cannot rename %d of Electric's tables, such as %s", len(denied), slices.Min(denied))))
	}
	return refusals, err
}
