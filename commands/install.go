package commands

import (
	"context"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/sql"
)

func installCommand() *cli.Command {
	return &cli.Command{
		Name:     "install",
		Usage:    "create or upgrade shapedrop's schema; up does so by itself",
		Category: categorySetUp,
		Flags: []cli.Flag{
			dbFlag(),
			jsonFlag(),
			boolFlag("print", "print the SQL of a first install, and touch no database"),
			boolFlag("event-triggers", "also mark DDL from any client as it happens; needs a superuser"),
			stringFlag("owner", "the `ROLE` that will run shapedrop (default: the one that lets this role create it, or for a superuser the database's owner)"),
			subscriberFlag(),
			tableFlag(),
			allTablesFlag(),
		},
		Action: func(c *cli.Context) error {
			if !c.Bool("print") {
				return withDB(0, 0, runInstall)(c)
			}
			if err := wantArgs(c, 0, 0); err != nil {
				return err
			}
			_, err := fmt.Fprint(c.App.Writer, sql.Script(c.Bool("event-triggers")))
			return err
		},
	}
}

func runInstall(ctx context.Context, s *session) error {
	s.install.Owner, s.install.EventTriggers = s.flags.String("owner"), s.flags.Bool("event-triggers")
	changed, err := sql.Install(ctx, s.pool, s.install)
	if err != nil {
		return explainInstall(err)
	}
	if err := s.register(ctx); err != nil {
		return err
	}
	status, err := sql.Inspect(ctx, s.pool)
	if err != nil {
		return err
	}
	s.adviseAfterInstall(ctx)
	state, extra := "installed", ""
	if !changed {
		state = "already installed:"
	}
	if status.EventTriggers {
		extra = ", with event triggers"
	}
	s.out.Line("%s schema shapedrop, version %d, for role %s%s", state, status.Version, status.Owner, extra)
	return s.out.JSON(map[string]any{
		"changed": changed, "version": status.Version, "owner": status.Owner, "event_triggers": status.EventTriggers,
	})
}

// adviseAfterInstall says what the install has left for someone to do. It is only
// advice, so a failure to look does not fail the command.
func (s *session) adviseAfterInstall(ctx context.Context) {
	if status, err := sql.Inspect(ctx, s.pool); err == nil && status.OlderEventTriggers {
		notify.Progress(ctx, "the event triggers are an earlier release's, and still mark: "+
			"to update them, run shapedrop install --event-triggers as a superuser")
	}
	var roles *string
	if err := s.pool.QueryRow(ctx, lockedOutDumpers).Scan(&roles); err == nil && roles != nil {
		notify.Progress(ctx, fmt.Sprintf("a pg_dump by %s would now fail on shapedrop's tables: for a role that takes dumps, run "+
			"GRANT SELECT ON ALL TABLES IN SCHEMA shapedrop TO %[1]s; GRANT SELECT ON ALL SEQUENCES IN SCHEMA shapedrop TO %[1]s", *roles))
	}
}

// lockedOutDumpers lists the logins that can read every table but not all that is
// ours. pg_dump locks each table, even for --schema-only, and that takes SELECT.
const lockedOutDumpers = `
	WITH dumped AS MATERIALIZED (
		SELECT c.oid, n.nspname = 'shapedrop' AS ours
		FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
		WHERE (c.relkind IN ('r', 'p') OR c.relkind = 'S' AND n.nspname = 'shapedrop') AND c.relpersistence <> 't'
		  AND n.nspname NOT IN ('pg_catalog', 'information_schema')
		  -- An extension's tables are left to CREATE EXTENSION.
		  AND NOT EXISTS (SELECT FROM pg_catalog.pg_depend d WHERE (d.classid, d.objid, d.deptype) = (c.tableoid, c.oid, 'e'))
	)
	SELECT pg_catalog.string_agg(pg_catalog.quote_ident(r.rolname), ', ' ORDER BY r.rolname)
	FROM pg_catalog.pg_roles r
	-- pg_dump --role reaches one that a login does not inherit from.
	WHERE (r.rolcanlogin OR r.oid IN (SELECT m.roleid FROM pg_catalog.pg_auth_members m JOIN pg_catalog.pg_roles login ON login.oid = m.member
	                                  WHERE login.rolcanlogin AND NOT pg_catalog.pg_has_role(login.oid, m.roleid, 'USAGE')))
	  AND pg_catalog.has_database_privilege(r.oid, pg_catalog.current_database(), 'CONNECT')
	  AND EXISTS (SELECT FROM dumped WHERE ours AND NOT pg_catalog.has_table_privilege(r.oid, dumped.oid, 'SELECT'))
	  AND NOT EXISTS (SELECT FROM dumped WHERE NOT ours AND NOT pg_catalog.has_table_privilege(r.oid, dumped.oid, 'SELECT'))`
