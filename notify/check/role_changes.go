package check

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/internal/live"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/internal/reach"
)

// roleState is a real role as the pending statements so far leave it.
type roleState struct{ exists, login, replication, bypassRLS bool }

// stateOf asks the scratch server, if that has the real roles. What is not run there for the
// server's sake is known only by its words.
func (t *trace) stateOf(ctx context.Context, conn *pgx.Conn, r *reader) (roleState, error) {
	state := roleState{true, true, true, r.superuser || r.real.BypassRLS}
	if t.hasRealRoles() {
		if err := conn.QueryRow(ctx, `
			SELECT count(*) > 0, bool_or(rolcanlogin) IS TRUE, bool_or(`+live.MayReplicate+`) IS TRUE
			FROM pg_roles r WHERE rolname = $1::text`, r.name).Scan(&state.exists, &state.login, &state.replication); err != nil {
			return state, err
		}
	}
	for _, s := range t.standing {
		if !s.Starts("create|alter|drop role|user|group") || t.hasRealRoles() && !t.scratch.Skips(s.Statement) {
			continue
		}
		switch rest := s.Tokens[2:]; {
		case s.Starts("drop"):
			state.exists = state.exists && !rest.Mentions(r.name)
		case rest.Name() != r.name, rest.Has("set|reset"):
		case rest.Has("rename to"):
			state.exists = false
		default:
			if s.Starts("create") {
				state = roleState{exists: true, login: s.Starts("create user")}
			}
			for word, held := range map[string]*bool{"login": &state.login, "replication": &state.replication, "bypassrls": &state.bypassRLS} {
				*held = (*held || rest[1:].Has(word)) && !rest[1:].Has("no"+word)
			}
			state.replication = state.replication || r.superuser
		}
	}
	return state, nil
}

// lostLogins finds the roles that use a slot, and could not connect to it again.
func (t *trace) lostLogins(ctx context.Context, conn *pgx.Conn) (found []effect, err error) {
	for _, r := range t.readers {
		if len(r.slots) == 0 {
			continue
		}
		state, err := t.stateOf(ctx, conn, r)
		if err != nil {
			return nil, err
		}
		add := func(what, otherwise string) {
			f := newFinding(finding.MissingGrant, "role %s, which %s, %s", pg.Ident(r.name), r.why(), what)
			f.Severity, f.Fix = finding.Error, "Move the consumer to another role or drop its slot first"+otherwise
			f.Downstream = "The consumer cannot connect again once its present connection ends, and its slot then holds WAL."
			found = append(found, effect{Finding: f, key: fmt.Sprint(f.Rule, " ", r.name, " ", what)})
		}
		if !state.exists {
			add("is dropped or renamed", ".")
		}
		if state.exists && !state.replication {
			add("may no longer replicate", ", or run: ALTER ROLE "+pg.Ident(r.name)+" REPLICATION;")
		}
		if state.exists && !state.login {
			add("may no longer log in", ", or run: ALTER ROLE "+pg.Ident(r.name)+" LOGIN;")
		}
	}
	return found, nil
}

// rowSecurity is a scratch table's, as it bears on one role.
type rowSecurity struct{ Enabled, Forced, Opened, Restricted bool }

// rowSecurityQuery takes the names of the roles whose rights that one has.
const rowSecurityQuery = `
	SELECT json_object_agg(c.oid, json_build_object('Enabled', relrowsecurity, 'Forced', relforcerowsecurity, 'Opened', opened, 'Restricted', restricted))
	FROM pg_class c, LATERAL (
	    SELECT bool_or(` + live.OpensEveryRow + `), bool_or(NOT polpermissive) FROM pg_policy WHERE polrelid = c.oid AND polcmd IN ('r', '*')
	      AND EXISTS (SELECT FROM unnest(polroles) member WHERE member = 0 OR pg_get_userbyid(member) = ANY ($1::name[]))) policies (opened, restricted)
	WHERE relrowsecurity OR c.oid IN (SELECT polrelid FROM pg_policy)`

// hiddenFromRealRoles stands in for reach.Unreadable on a borrowed server, which lacks the real
// roles. It holds the scratch tables' row security against what is known of each role.
func (t *trace) hiddenFromRealRoles(ctx context.Context, conn *pgx.Conn, needs []need, found func(need, reach.Obstacle)) error {
	for _, r := range t.readers {
		if r.real == nil {
			continue
		}
		state, err := t.stateOf(ctx, conn, r)
		if err != nil {
			return err
		}
		var tables map[uint32]rowSecurity
		if err := conn.QueryRow(ctx, rowSecurityQuery, r.real.ActsAs).Scan(&tables); err != nil {
			return err
		}
		if r.atStart == nil {
			r.atStart = map[uint32]rowSecurity{}
			maps.Copy(r.atStart, tables)
		}
		for _, n := range needs {
			s := tables[n.Table.OID]
			if n.reader != r || !s.Enabled || n.ifGranted || state.bypassRLS || !state.exists {
				continue
			}
			owns := slices.Contains(r.real.ActsAs, t.live.Deployer)
			if real := t.realTables[n.Table.OID]; real != nil {
				// A policy that only the real table has was made by hand, and is taken to stay.
				owns, s.Opened = r.real.Owns[real.OID], s.Opened || r.real.Opened[real.OID] && !r.atStart[n.Table.OID].Opened
			}
			if (s.Forced || !owns) && (s.Restricted || !s.Opened) {
				found(n, n.Hidden(s.Restricted))
			}
		}
	}
	return nil
}

// prepareReaders lets the roles that use slots log in here too, so that losing that shows. They
// have no password. A borrowed server cannot have them, so there it says what goes unjudged.
func (r *replayer) prepareReaders(ctx context.Context) error {
	var unjudged []string
	for _, reader := range r.realReaders() {
		if !r.hasRealRoles() && !reader.superuser {
			unjudged = append(unjudged, reader.name)
		} else if r.hasRealRoles() && len(reader.slots) > 0 {
			if _, err := r.conn.Exec(ctx, "ALTER ROLE "+pg.Ident(reader.name)+" LOGIN"); err != nil {
				return err
			}
		}
	}
	if len(unjudged) > 0 {
		r.Progress("--scratch-db does not get the roles of --db, so a lost or missing SELECT is not judged for " +
			display.Names("role", unjudged) + ": leave the flag out to have that checked")
	}
	return nil
}
