package publish

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// apply brings the publications in line with what the migration has done. It
// runs once, at the end, so that a key which is dropped and added again moves
// nothing, and the migration can list a table its own way first.
func (u *upkeep) apply(ctx context.Context, conn *pgx.Conn) error {
	final := !pg.InTransaction(conn)
	now, err := u.read(ctx, conn)
	if err != nil {
		return err
	}
	gone := u.gone(now)
	steps := u.plan(now)
	var changes []Change
	if len(steps)+len(gone) > 0 {
		err := atomically(ctx, conn, func() error {
			return u.asOwner(ctx, conn, func() (err error) {
				changes, err = u.carryOut(ctx, conn, steps, gone)
				return err
			})
		})
		if err != nil {
			return fmt.Errorf("publication upkeep: %w", err)
		}
	}
	for oid, l := range u.unlisted {
		if t := now[oid]; t != nil && t.Unlogged {
			changes = append(changes, Change{Table: t.Label, From: l.publication, Reason: "is unlogged"})
		}
	}
	slices.SortStableFunc(changes, byTable)
	u.uncommitted = append(u.uncommitted, changes...)
	if final {
		u.before, u.unlisted = now, map[uint32]listing{}
		u.report()
	}
	return nil
}

// gone returns the limits of the tables that the migration dropped.
func (u *upkeep) gone(now tables) []kept {
	var gone []kept
	for oid, t := range u.before {
		if now[oid] == nil && len(t.listings) > 0 && !t.listings[0].none() {
			gone = append(gone, kept{Table: t.Label, limits: t.listings[0].limits})
		}
	}
	return gone
}

func (u *upkeep) carryOut(ctx context.Context, conn *pgx.Conn, steps []step, gone []kept) ([]Change, error) {
	saved, err := u.readSaved(ctx, conn)
	if err != nil {
		return nil, err
	}
	for _, k := range gone {
		saved.keep(k)
	}
	var changes []Change
	for _, s := range steps {
		if remembered := saved.take(s.table); s.useSaved {
			s.limits = remembered
		}
		if s.From != "" {
			if err := unlist(ctx, conn, s.From, s.table); err != nil {
				return nil, err
			}
		}
		if s.To == "" {
			saved.keep(kept{Table: s.Table, OID: s.table.OID, limits: s.limits})
		} else if err := u.list(ctx, conn, s); err != nil {
			return nil, err
		}
		changes = append(changes, s.Change)
	}
	return changes, saved.save(ctx, conn)
}

func unlist(ctx context.Context, conn *pgx.Conn, publication string, t *table) error {
	if _, err := conn.Exec(ctx, "ALTER PUBLICATION "+pg.Ident(publication)+" DROP TABLE ONLY "+t.Label); err != nil {
		return fmt.Errorf("take %s out of publication %s: %w", t.Label, pg.Ident(publication), err)
	}
	return nil
}

func (u *upkeep) list(ctx context.Context, conn *pgx.Conn, s step) error {
	// ONLY, because each inheriting child is judged by its own key. ExecParams
	// runs one statement at most, whatever a remembered filter holds.
	statement := "ALTER PUBLICATION " + pg.Ident(s.To) + " ADD TABLE ONLY " + s.Table + s.limits.clause()
	_, err := conn.PgConn().ExecParams(ctx, statement, nil, nil, nil, nil).Close()
	if err == nil && !s.limits.none() && s.To == u.Publication {
		// Postgres accepts limits that do not fit the key, then fails every
		// update and delete. Planning one finds that out.
		_, err = conn.Exec(ctx, "EXPLAIN DELETE FROM "+s.Table)
	}
	switch {
	case err == nil:
		return nil
	case s.limits.none():
		return fmt.Errorf("%s %s, but cannot join publication %s: list it yourself in the migration, or exclude its schema: %w",
			s.Table, s.Reason, pg.Ident(s.To), err)
	default:
		return fmt.Errorf("%s %s, but the column list or row filter that goes with it does not fit publication %s: "+
			"list it yourself in the migration: %w", s.Table, s.Reason, pg.Ident(s.To), err)
	}
}

func byTable(a, b Change) int { return strings.Compare(a.Table, b.Table) }
