package sql

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// ErrAllTables is wrapped by Install's refusal to put tables where a FOR ALL
// TABLES publication would carry them.
var ErrAllTables = errors.New("the first row in a table of shapedrop's would stop every native subscriber that lacks that table")

// installLock is the advisory lock that installs and uninstalls queue on.
const installLock = 0x73686170_65640001

// InstallOptions adjusts Install. The zero value is fine.
type InstallOptions struct {
	// Owner is the role that will own the schema. It defaults to the connected
	// role, except that a superuser installs for the database's owner.
	Owner string
	// AllTables goes ahead although a FOR ALL TABLES publication exists.
	AllTables bool
	// EventTriggers also installs the event triggers.
	EventTriggers bool
	// BeforeCommit runs in the transaction that creates or upgrades the schema,
	// once the tables exist. An error from it rolls the install back.
	BeforeCommit func(ctx context.Context, tx pgx.Tx) error
}

// Install creates the schema or brings it up to date, and reports whether there
// was anything to do. It is safe to repeat, and to run twice at once.
func Install(ctx context.Context, db DB, options InstallOptions) (changed bool, err error) {
	status, err := Inspect(ctx, db)
	if err != nil || options.satisfiedBy(status) {
		return false, err
	}
	err = exclusively(ctx, db, func(tx pgx.Tx, status Status) error {
		if options.satisfiedBy(status) {
			return nil
		}
		if status.Version > Version || status.Version > 0 && !status.Usable {
			return status.Err()
		}
		changed = true
		return install(ctx, tx, status, options)
	})
	if err != nil {
		return false, err
	}
	return changed, nil
}

func (o InstallOptions) satisfiedBy(status Status) bool {
	return status.Err() == nil && status.Published && (status.EventTriggers || !o.EventTriggers)
}

// exclusively runs change in a transaction, once no other install is running.
func exclusively(ctx context.Context, db DB, change func(pgx.Tx, Status) error) error {
	return pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, fmt.Sprintf("SET TRANSACTION ISOLATION LEVEL READ COMMITTED; %s SELECT pg_advisory_xact_lock(%d)",
			preamble, installLock))
		if err != nil {
			return fmt.Errorf("wait for another install: %w", err)
		}
		status, err := Inspect(ctx, tx)
		if err != nil {
			return err
		}
		return change(tx, status)
	})
}

func install(ctx context.Context, tx pgx.Tx, status Status, options InstallOptions) error {
	var (
		role, owner, database string
		server                int
		allTables             []string
	)
	err := tx.QueryRow(ctx, `
		SELECT current_user, CASE WHEN current_setting('is_superuser')::bool THEN pg_get_userbyid(datdba) ELSE current_user END,
		       datname, current_setting('server_version_num')::int / 10000,
		       ARRAY(SELECT quote_ident(pubname) FROM pg_publication WHERE puballtables ORDER BY 1)
		FROM pg_database WHERE datname = current_database()`).Scan(&role, &owner, &database, &server, &allTables)
	switch {
	case err != nil:
		return fmt.Errorf("install: %w", err)
	case server < 14:
		return fmt.Errorf("the server is Postgres %d, and shapedrop needs 14 or later: upgrade it", server)
	case status.Version == 0 && len(allTables) > 0 && !options.AllTables:
		return fmt.Errorf("publication %s is FOR ALL TABLES, so %w", strings.Join(allTables, ", "), ErrAllTables)
	case status.Owner != "":
		owner = status.Owner
	case options.Owner != "":
		owner = options.Owner
	}

	script := "SET LOCAL ROLE " + pgx.Identifier{owner}.Sanitize() + ";\n"
	if status.Version < Version {
		script += upgrade(status.Version)
	}
	if !status.Published {
		script += restorePublication(status.Version > 0)
	}
	if status.Version == 0 {
		script += firstCapture
	}
	script += "SET LOCAL ROLE " + pgx.Identifier{role}.Sanitize()
	if _, err := tx.Exec(ctx, script); denied(err) {
		return fmt.Errorf("install as role %q: %w: connect as the database's owner, or run GRANT CREATE ON DATABASE %s TO %s",
			owner, err, pgx.Identifier{database}.Sanitize(), pgx.Identifier{owner}.Sanitize())
	} else if err != nil {
		return fmt.Errorf("install: %w", err)
	}

	if options.EventTriggers && !status.EventTriggers {
		if _, err := tx.Exec(ctx, read(eventTriggersFile)); denied(err) {
			return fmt.Errorf("role %q may not create event triggers: install them as a superuser, or go without, since nothing else needs them", role)
		} else if err != nil {
			return fmt.Errorf("install the event triggers: %w", err)
		}
	}
	if options.BeforeCommit != nil && status.Version < Version {
		return options.BeforeCommit(ctx, tx)
	}
	return nil
}

// restorePublication creates our publication. Over an existing schema one of
// that name is ours, and has lost its table; before it, it is someone else's.
func restorePublication(installed bool) string {
	if installed {
		return "DROP PUBLICATION IF EXISTS shapedrop;\n" + createPublication
	}
	return createPublication
}

func denied(err error) bool {
	var pgErr *pgconn.PgError
	return errors.As(err, &pgErr) && pgErr.Code == "42501"
}
