package stream

import (
	"errors"
	"fmt"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// ApplicationName is what the replication connection calls itself.
const ApplicationName = "shapedrop"

var (
	errSlowSlot = errors.New("a slot cannot be created until every open write transaction has ended: " +
		"find the oldest in pg_stat_activity by backend_xid")
	errSynchronous = errors.New("synchronous_standby_names would take shapedrop for a standby, and count commits " +
		"as replicated when they are not: list the real standbys by name")
)

// WouldBeSynchronous reports whether a value of synchronous_standby_names
// matches the replication connection. Open refuses to read a slot if it does.
func WouldBeSynchronous(setting string) bool { return pg.MatchesStandby(setting, ApplicationName) }

// explain adds the remedy to an error from opening a slot.
func explain(err error, role string) error {
	pgErr := pg.ServerError(err)
	if pgErr == nil {
		return fmt.Errorf("no replication connection: %w", err)
	}
	switch pgErr.Code {
	case pg.InsufficientPrivilege:
		return fmt.Errorf("role %q cannot open a replication slot: run ALTER ROLE %s REPLICATION", role, pg.Ident(role))
	case pg.ObjectNotInPrerequisiteState:
		return fmt.Errorf("%s: run ALTER SYSTEM SET wal_level = logical on the primary, and restart it", pgErr.Message)
	case pg.ConfigurationLimitExceeded:
		return errors.New("all replication slots are in use: drop one that is not needed, or raise max_replication_slots")
	case pg.TooManyConnections:
		return fmt.Errorf("%s: raise max_wal_senders", pgErr.Message)
	case pg.ProtocolViolation, pg.SyntaxError:
		// A pooler refuses the replication parameter, or drops it so that the
		// server takes the slot command for SQL.
		return fmt.Errorf("the connection seems to go through a pooler (%s), and a slot needs a direct one: "+
			"give the server's own address", pgErr.Message)
	}
	return fmt.Errorf("no replication slot: %w", pgErr)
}
