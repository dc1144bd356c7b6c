package restream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/sql/provider"
)

// Refusal is why a table cannot be restreamed. Trying again will not help until Fix is done.
type Refusal struct{ What, Fix string }

func (r *Refusal) Error() string { return r.What + ": " + r.Fix }

// Refusals returns what Run would refuse each of the tables for. Those that it would
// accept have no entry. It only reads.
func Refusals(ctx context.Context, db sql.DB, tables ...uint32) (map[uint32]*Refusal, error) {
	refusals := map[uint32]*Refusal{}
	for _, oid := range tables {
		tree, err := readTree(ctx, db, oid)
		if err == nil {
			err = tree.examine(ctx, db)
		}
		if refusal, ok := errors.AsType[*Refusal](err); ok {
			refusals[oid] = refusal
		} else if err != nil {
			return nil, err
		}
	}
	return refusals, nil
}

// unreachable returns a *Refusal if the tree has rows that the stream cannot carry.
func (t tree) unreachable() error {
	const instead = "name only the tables that hold their rows here and are logged, and have the reader copy the rest again"
	switch {
	case t.root == nil:
		return &Refusal{"the table no longer exists", "name another"}
	case t.root.Kind != "r" && t.root.Kind != "p":
		return &Refusal{t.root.Label + " is not a table that stores rows", "name the tables that it reads"}
	}
	for _, leaf := range t.leaves {
		switch {
		case leaf.Kind == "f":
			return &Refusal{leaf.Label + " is a foreign table, whose rows are never in the stream", instead}
		case !leaf.Logged:
			return &Refusal{leaf.Label + " is not logged, so its rows are never in the stream", "run ALTER TABLE " + leaf.Label + " SET LOGGED"}
		}
	}
	if len(t.leaves) > 0 && len(t.sent()) == 0 {
		return unpublished(t.root)
	}
	return nil
}

func unpublished(t *table) *Refusal {
	return &Refusal{"nobody is sent the updates of " + t.Label, "add it to a publication whose publish option includes update"}
}

// refusal returns the first *Refusal that applies, or an error from looking.
func (t tree) refusal(ctx context.Context, db sql.DB) error {
	if err := t.unreachable(); err != nil {
		return err
	}
	s, err := readSession(ctx, db, slices.ContainsFunc(t.sent(), func(leaf *table) bool { return len(leaf.Hooks) > 0 }))
	if err != nil {
		return err
	}
	for _, leaf := range t.sent() {
		if err := s.refusal(leaf); err != nil {
			return err
		}
	}
	return nil
}

// examine is refusal, and also looks for a row that breaks a NOT VALID check, which no UPDATE can
// write. It gives that a moment only: in a large table, the batch that meets the row refuses.
func (t tree) examine(ctx context.Context, db sql.DB) error {
	if err := t.refusal(ctx, db); err != nil {
		return err
	}
	deadline := time.Now().Add(time.Second)
	for _, leaf := range t.sent() {
		for _, check := range leaf.Unproven {
			var broken string
			if time.Now().Before(deadline) && pg.WithRollback(ctx, db, func(db sql.DB) error {
				var name, expression string
				_, err := db.Exec(ctx, pg.SetTimeout("statement_timeout", time.Until(deadline)))
				if err == nil {
					err = db.QueryRow(ctx, "SELECT quote_ident(conname), pg_get_expr(conbin, conrelid) FROM pg_constraint WHERE oid = $1::oid", check).Scan(&name, &expression)
				}
				if err == nil {
					err = db.QueryRow(ctx, fmt.Sprintf("SELECT $1::text FROM ONLY %s WHERE NOT (%s) LIMIT 1", leaf, expression), name).Scan(&broken)
				}
				return err
			}) == nil {
				return breaks(leaf, "constraint "+broken+" is NOT VALID")
			}
		}
	}
	return nil
}

func breaks(t *table, why string) *Refusal {
	return &Refusal{"a row of " + t.Label + " cannot be written as it is (" + why + ")", "correct the rows that break the constraint, or drop it"}
}

// session is what the connection may do.
type session struct {
	role    string
	standby bool
	// replicaRoleFix is set if session_replication_role is wanted and may not be set.
	replicaRoleFix string
}

// silenceHooks keeps ordinary triggers and rules from firing.
const silenceHooks = "SET LOCAL session_replication_role = replica"

func readSession(ctx context.Context, db sql.DB, hooks bool) (s session, err error) {
	var version int
	err = db.QueryRow(ctx, `SELECT pg_catalog.quote_ident(current_user), pg_catalog.pg_is_in_recovery(),
		pg_catalog.current_setting('server_version_num')::int / 10000`).Scan(&s.role, &s.standby, &version)
	if err == nil && hooks {
		// Managed services grant this in ways that the catalog does not show, so it is tried.
		err = pg.WithRollback(ctx, db, func(db sql.DB) error {
			_, err := db.Exec(ctx, silenceHooks)
			return err
		})
		if pg.HasCode(err, pg.InsufficientPrivilege) {
			s.replicaRoleFix, err = provider.Of(ctx, db).GrantReplicaRole(s.role, version), nil
		}
	}
	if err != nil {
		return s, fmt.Errorf("look at the role's rights: %w", err)
	}
	return s, nil
}

func (s session) refusal(t *table) error {
	switch {
	case s.standby:
		return &Refusal{"the server is a standby, where " + t.Label + " cannot be updated", "connect to the primary"}
	case !t.Updates:
		return unpublished(t)
	case !t.Identified:
		return &Refusal{t.Label + " has no usable replica identity, so an update would not say which row it is for",
			"give it a primary key that is not deferrable, and run ALTER TABLE " + t.Label + " REPLICA IDENTITY DEFAULT"}
	case !t.SchemaUsable:
		return &Refusal{"role " + s.role + " may not use the schema of " + t.Label, "run GRANT USAGE ON SCHEMA " + t.SchemaLabel + " TO " + s.role}
	case !t.Writable:
		return &Refusal{"role " + s.role + " may not both read and update " + t.Label, "run GRANT SELECT, UPDATE ON " + t.Label + " TO " + s.role}
	case t.RowSecurity:
		return &Refusal{"row-level security may hide rows of " + t.Label + " from role " + s.role,
			"connect as a role that it does not apply to, or run ALTER ROLE " + s.role + " BYPASSRLS"}
	case !slices.ContainsFunc(t.Columns, func(c column) bool { return !c.Fixed }):
		return &Refusal{t.Label + " has no column that an UPDATE may set to its own value",
			"make an identity column GENERATED BY DEFAULT, with ALTER TABLE " + t.Label + " ALTER COLUMN"}
	}
	for _, h := range t.Hooks {
		name := strings.ToLower(h.Kind) + " " + h.Name + " on " + t.Label
		if when, fires := map[string]string{"A": "ALWAYS", "R": "REPLICA"}[h.Enabled]; fires {
			return &Refusal{name + " is enabled " + when + ", so session_replication_role cannot keep it from firing",
				fmt.Sprintf("run ALTER TABLE %s ENABLE %s %s for the length of the restream", t.Label, h.Kind, h.Name)}
		}
		if s.replicaRoleFix != "" {
			return &Refusal{name + " would fire, and role " + s.role + " may not set session_replication_role", s.replicaRoleFix}
		}
	}
	return nil
}

// refusalIn turns an error that every attempt at a batch would meet into a *Refusal.
func refusalIn(err error, t *table) error {
	const cardinalityViolation, invalidColumnReference = "21000", "42P10"
	switch server := pg.ServerError(err); {
	case pg.HasClass(err, pg.ClassIntegrityConstraintViolation):
		// The message names the constraint. The row is in the detail, which is left out.
		return breaks(t, server.Message)
	case pg.HasCode(err, cardinalityViolation):
		return &Refusal{"a generated column of " + t.Label + " cannot be sent as it is, since its expression now gives another value, " +
			"or it is stored out of line and computed from no column that an UPDATE may set", "have the reader copy the table again"}
	case pg.HasCode(err, invalidColumnReference):
		return &Refusal{"Postgres refuses updates of " + t.Label + " (" + server.Detail + ")", "change the publication, or the table's replica identity"}
	}
	return err
}
