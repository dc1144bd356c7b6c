package sql

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/sql/provider"
)

// Only inserts are published. Filling in an LSN or pruning is of no use to a consumer.
const createPublication = "CREATE PUBLICATION shapedrop FOR TABLE shapedrop.markers WITH (publish = 'insert');\n"

// createOrReusePublication is for Script, which cannot query the database first. It
// reuses a publication only if that carries nothing.
const createOrReusePublication = `DO $$ BEGIN
    IF EXISTS (SELECT FROM pg_publication p WHERE pubname = 'shapedrop' AND NOT puballtables AND NOT EXISTS (
               SELECT FROM pg_depend WHERE refclassid = 'pg_publication'::regclass AND refobjid = p.oid)) THEN
        ALTER PUBLICATION shapedrop SET (publish = 'insert');
        ALTER PUBLICATION shapedrop ADD TABLE shapedrop.markers;
    ELSE
` + createPublication + `    END IF;
END $$;
`

// existingPublication is a publication called shapedrop that does not carry the markers.
type existingPublication struct {
	owner string
	// usable says that the connected role has its owner's rights.
	usable bool
	// empty says that it carries nothing, as ours does once the schema is dropped.
	empty bool
	// likeOurs says that it has the options that we give ours.
	likeOurs bool
}

// findPublication returns nil if there is no publication of that name.
func findPublication(ctx context.Context, tx pgx.Tx) (*existingPublication, error) {
	var n existingPublication
	// Each table and schema that a publication lists is an object that depends on it.
	err := tx.QueryRow(ctx, `
		SELECT pg_get_userbyid(pubowner), pg_has_role(pubowner, 'USAGE'),
		       NOT puballtables AND NOT EXISTS (
		           SELECT FROM pg_depend WHERE refclassid = 'pg_publication'::regclass AND refobjid = p.oid),
		       pubinsert AND NOT (puballtables OR pubupdate OR pubdelete OR pubtruncate)
		FROM pg_publication p WHERE pubname = 'shapedrop'`).Scan(&n.owner, &n.usable, &n.empty, &n.likeOurs)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	return &n, err
}

// publishMarkers returns the SQL with which owner puts the marker table in our
// publication. One that is left over is given to owner and used again, since
// dropping a publication can break a slot that reads it.
func publishMarkers(ctx context.Context, tx pgx.Tx, owner string) (script string, err error) {
	left, err := findPublication(ctx, tx)
	giveAway := "ALTER PUBLICATION shapedrop OWNER TO " + ident(owner)
	switch {
	case err != nil || left == nil:
		return createPublication, err
	case !left.empty && !left.likeOurs:
		return "", errors.New("a publication of someone else's is called shapedrop, and the markers could stop its readers: " +
			"run ALTER PUBLICATION shapedrop RENAME TO another_name, and tell its readers the new name")
	case left.owner == owner:
	case !left.usable:
		return "", fmt.Errorf("publication shapedrop is left over, and belongs to role %q: as %s, run %s",
			left.owner, provider.Of(ctx, tx).Superuser(), giveAway)
	default:
		_, err = tx.Exec(ctx, giveAway)
	}
	if !left.likeOurs {
		script = "ALTER PUBLICATION shapedrop SET (publish = 'insert');\n"
	}
	return script + "ALTER PUBLICATION shapedrop ADD TABLE shapedrop.markers;\n", err
}
