package electricdb

import (
	"context"
	"crypto/rand"
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
)

// Bait is an empty table of ours that lasts a moment. Electric checks its publication
// when it is asked for a shape on a table that has none, so a request for a bait
// starts a check.
type Bait struct{ pg.Name }

// quiet begins a script, which is one transaction.
const quiet = "SET LOCAL shapedrop.quiet = on; SET LOCAL lock_timeout = '1s'; "

// baitPrefix begins with "scratch_", for which the catalog model and uninstall pass a table over.
func baitPrefix(target string) string {
	return fmt.Sprintf("scratch_electric_%08x_", crc32.ChecksumIEEE([]byte(target)))
}

// NewBait names a bait of one target's. The name is new, since Electric may remember an earlier one.
func NewBait(target string) Bait {
	return Bait{pg.Name{Schema: "shapedrop", Table: baitPrefix(target) + strings.ToLower(rand.Text())}}
}

// DropBaits drops those that a killed process left for a target.
func DropBaits(ctx context.Context, db sql.DB, target string) error {
	var left *string
	err := db.QueryRow(ctx, `SELECT string_agg(format('shapedrop.%I', relname), ', ') FROM pg_class
		WHERE relnamespace = 'shapedrop'::regnamespace AND relkind IN ('r', 'p') AND starts_with(relname, $1)`, baitPrefix(target)).Scan(&left)
	if left != nil {
		_, err = db.Exec(ctx, quiet+"DROP TABLE "+*left)
	}
	if err != nil {
		return fmt.Errorf("drop the tables that an earlier run left: %w", err)
	}
	return nil
}

// Create creates the bait unlogged, so that it can be in no publication.
func (b Bait) Create(ctx context.Context, db sql.DB) error {
	_, err := db.Exec(ctx, quiet+"CREATE UNLOGGED TABLE "+b.String()+" (id int)")
	return err
}

// Drop drops the bait.
func (b Bait) Drop(ctx context.Context, db sql.DB) error {
	_, err := db.Exec(ctx, quiet+"DROP TABLE "+b.String())
	return err
}

// EditedByElectric reports whether Electric may be editing its publication. It does that only
// as the owner, which its role may have become by SET ROLE.
func (s *Survey) EditedByElectric(ctx context.Context, db sql.DB) bool {
	var member bool
	err := db.QueryRow(ctx, "SELECT pg_has_role($1::name, $2::name, 'MEMBER')", s.sender.Stream.Role, s.facts.PublicationOwner.Name).Scan(&member)
	return member || err != nil
}

// Trap creates the bait in Electric's publication, and drops it in a transaction that it
// leaves open. Asked for a shape on it, Electric sets its replica identity, and so waits
// for that transaction. Were it left to Electric to publish the bait, Electric would wait
// with a lock on the publication, which a decoy needs.
func (s *Survey) Trap(ctx context.Context, db Pool, b Bait) (pgx.Tx, error) {
	// With no partition it can hold no row, and most publications of all tables leave it out.
	script := fmt.Sprintf("CREATE TABLE %s (id int) PARTITION BY LIST (id); ALTER PUBLICATION %s ADD TABLE %[1]s", b, pg.Ident(s.sender.Stream.Publication))
	// Postgres checks that Electric owns the table before it waits, and that a new owner could have created it.
	owner := s.facts.PublicationOwner
	handOver := fmt.Sprintf("; ALTER TABLE %s OWNER TO %s", b, pg.Ident(owner.Name))
	if !owner.CreatesOurs {
		handOver = fmt.Sprintf("; GRANT CREATE ON SCHEMA shapedrop TO %s%s; REVOKE CREATE ON SCHEMA shapedrop FROM %[1]s", pg.Ident(owner.Name), handOver)
	}
	if _, err := db.Exec(ctx, quiet+script+handOver); err != nil {
		return nil, err
	}
	return db.BeginTx(ctx, pgx.TxOptions{
		BeginQuery: "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '5s'; " + quiet + "DROP TABLE " + b.String(),
	})
}

// Trapped reports whether someone is waiting for the transaction from Trap, and whether
// they have a publication locked.
func Trapped(ctx context.Context, trap pgx.Tx) (waiting, locking bool, err error) {
	err = trap.QueryRow(ctx, `
		WITH waiter AS (SELECT pid FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid)))
		SELECT EXISTS (TABLE waiter),
		       EXISTS (SELECT FROM pg_locks WHERE pid IN (TABLE waiter) AND classid = 'pg_publication'::regclass)`).Scan(&waiting, &locking)
	return waiting, locking, err
}
