package sql

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
)

// Status is what a database has of shapedrop.
type Status struct {
	// Version is the installed schema's, or 0.
	Version int
	// Owner owns the schema. Usable says that the connected role has its rights.
	Owner  string
	Usable bool
	// Published says that the marker table is in the publication "shapedrop".
	Published bool
	// EventTriggers says that all of ours exist and are enabled.
	EventTriggers bool
	// OlderEventTriggers says that they are an earlier release's. Those still
	// mark, but lack today's fixes until a superuser installs them again.
	OlderEventTriggers bool
}

// Inspect reads the status. It needs no rights and changes nothing.
func Inspect(ctx context.Context, db DB) (Status, error) {
	var status Status
	var trigger string
	// The version is read from the function's source, since naming a function
	// that is not there would be an error, and abort the caller's transaction.
	err := db.QueryRow(ctx, `
		SELECT coalesce((SELECT pg_catalog.split_part(prosrc, ' ', 2)::int FROM pg_catalog.pg_proc
		                 WHERE proname = 'version' AND pronamespace = n.oid), 0),
		       pg_catalog.pg_get_userbyid(nspowner),
		       pg_catalog.pg_has_role(nspowner, 'USAGE'),
		       EXISTS (SELECT FROM pg_catalog.pg_publication_rel
		               WHERE prpubid = (SELECT oid FROM pg_catalog.pg_publication WHERE pubname = 'shapedrop')
		                 AND prrelid = (SELECT oid FROM pg_catalog.pg_class WHERE relname = 'markers' AND relnamespace = n.oid)),
		       (SELECT count(*) = 3 FROM pg_catalog.pg_event_trigger
		        WHERE pg_catalog.starts_with(evtname, 'shapedrop_') AND evtenabled <> 'D'),
		       coalesce((SELECT prosrc FROM pg_catalog.pg_proc WHERE proname = 'on_ddl' AND pronamespace = n.oid LIMIT 1), '')
		FROM pg_catalog.pg_namespace n WHERE nspname = 'shapedrop'`,
	).Scan(&status.Version, &status.Owner, &status.Usable, &status.Published, &status.EventTriggers, &trigger)
	if err != nil && !errors.Is(err, pgx.ErrNoRows) {
		return Status{}, fmt.Errorf("look for shapedrop's schema: %w", err)
	}
	status.OlderEventTriggers = status.EventTriggers && !strings.Contains(read(eventTriggersFile), trigger)
	return status, nil
}

// Err says why this package cannot work with the schema as it is, or is nil.
func (s Status) Err() error {
	switch {
	case s.Version == 0:
		return fmt.Errorf("shapedrop is not installed in this database: run shapedrop install")
	case s.Version > Version:
		return fmt.Errorf("the database has shapedrop's schema version %d, and this program knows only %d: upgrade shapedrop",
			s.Version, Version)
	case !s.Usable:
		return fmt.Errorf("the shapedrop schema belongs to role %q: connect as that role, have it granted to this one, "+
			"or have it run shapedrop install --owner with a role that both are members of", s.Owner)
	case s.Version < Version:
		return fmt.Errorf("the database has shapedrop's schema version %d, and this program needs %d: run shapedrop install",
			s.Version, Version)
	}
	return nil
}
