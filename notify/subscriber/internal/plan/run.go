package plan

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// Run carries out the steps on the subscriber.
func (p *Plan) Run(ctx context.Context, tx pgx.Tx, casts *Casts) error {
	for i := 0; i < len(p.Steps); i++ {
		step := p.Steps[i]
		// Tables that refer to each other can only be dropped together.
		for step.drop != nil && i+1 < len(p.Steps) && p.Steps[i+1].drop != nil {
			i++
			step.secret += ", " + p.Steps[i].drop.String()
		}
		var err error
		if r := step.retype; r != nil {
			err = casts.Retype(ctx, tx, r.table, r.column, r.to, r.keep)
		} else {
			_, err = tx.Exec(ctx, step.SQL+step.secret)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", step.SQL, err)
		}
	}
	return nil
}

type retype struct {
	table      pg.Name
	column, to string
	keep       bool
}

// Script joins steps into SQL for a person to run.
func Script(steps []Step) string {
	const most = 20
	var statements []string
	for _, step := range steps[:min(len(steps), most)] {
		statements = append(statements, step.SQL+";")
	}
	if len(steps) > most {
		statements = append(statements, fmt.Sprintf("-- and %d more", len(steps)-most))
	}
	return strings.Join(statements, " ")
}
