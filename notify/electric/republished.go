package electric

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// markRepublished marks each table that has left Electric's publication and come back while
// its canary lived. Its shapes have missed the writes in between. A capture does not see that,
// since it passes over a publication that Electric may be editing. Ignored tables are left out.
func (t *Target) markRepublished(ctx context.Context) error {
	if len(t.prepared) == 0 {
		return nil
	}
	rows, _ := t.db.Query(ctx, "SELECT prrelid, oid FROM pg_publication_rel WHERE prpubid = $1::oid", t.stream().PublicationOID)
	var relID, membership uint32
	var republished []uint32
	_, err := pgx.ForEachRow(rows, []any{&relID, &membership}, func() error {
		if canary := t.prepared[relID]; canary != nil && canary.Membership != membership && t.applyPoll(canary) == polling {
			canary.Membership, republished = membership, append(republished, relID)
		}
		return nil
	})
	if err == nil && republished != nil {
		_, err = t.db.Exec(ctx, `SELECT shapedrop.notify(relid::regclass::text, $2)
			FROM shapedrop.describe($1::oid[]) WHERE NOT shapedrop.is_ignored(description)`,
			republished, "it left Electric's publication and came back")
	}
	if err != nil {
		return fmt.Errorf("look for tables that have left the publication of %s and come back: %w", t.name, err)
	}
	return nil
}
