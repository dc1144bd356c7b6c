package notify

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/sql"
)

// Notes is what one target remembers between runs, such as the handles of its
// canaries. Values are stored as JSON in the database, so they hold no secret.
// The target must be registered in the ledger.
type Notes struct {
	// DB may be a transaction, for a note that has to commit with something else.
	DB     sql.DB
	Target string
}

// Get reads the note under key into value, and reports whether there was one.
func (n Notes) Get(ctx context.Context, key string, value any) (bool, error) {
	var stored []byte
	err := n.DB.QueryRow(ctx, `SELECT value FROM shapedrop.notes WHERE target = $1 AND key = $2`,
		n.Target, key).Scan(&stored)
	if errors.Is(err, pgx.ErrNoRows) {
		return false, nil
	}
	if err == nil {
		err = json.Unmarshal(stored, value)
	}
	if err != nil {
		return false, fmt.Errorf("read the notes of %s: %w", n.Target, err)
	}
	return true, nil
}

// Put stores value under key, in place of any earlier note.
func (n Notes) Put(ctx context.Context, key string, value any) error {
	encoded, err := json.Marshal(value)
	if err == nil {
		_, err = n.DB.Exec(ctx, `
			INSERT INTO shapedrop.notes (target, key, value) VALUES ($1, $2, $3::jsonb)
			ON CONFLICT (target, key) DO UPDATE SET value = excluded.value`,
			n.Target, key, string(encoded))
	}
	if err != nil {
		return fmt.Errorf("write the notes of %s: %w", n.Target, err)
	}
	return nil
}

// Delete forgets the notes under keys.
func (n Notes) Delete(ctx context.Context, keys ...string) error {
	_, err := n.DB.Exec(ctx, `DELETE FROM shapedrop.notes WHERE target = $1 AND key = ANY ($2::text[])`,
		n.Target, keys)
	if err != nil {
		return fmt.Errorf("delete from the notes of %s: %w", n.Target, err)
	}
	return nil
}

// Since returns when the target was first registered, by the database's clock.
func (n Notes) Since(ctx context.Context) (time.Time, error) {
	var since time.Time
	err := n.DB.QueryRow(ctx, `SELECT created_at FROM shapedrop.targets WHERE name = $1`, n.Target).Scan(&since)
	if err != nil {
		return since, fmt.Errorf("look up target %s: %w", n.Target, err)
	}
	return since, nil
}
