// Package publish keeps publications in step with migrations, inside each
// migration's transaction.
//
// It acts on what a migration changed, and never adopts a table that was already
// there: that one may have been left out for a reason.
//
//	publish.go       Options, and the hook
//	rights.go        whether the role may keep the publications up
//	tables.go        the tables, with their entries in those publications
//	rules.go         which table goes where
//	apply.go         altering the publications
//	unlogged.go      making SET UNLOGGED work on a listed table
//	saved_limits.go  the row filters and column lists of tables that may come back
package publish

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/migrate"
)

// Options names the publications to keep up, of which at least one is needed.
// They must exist, and list their tables one by one.
type Options struct {
	// Publication gets the tables that have a key.
	Publication string
	// InsertOnly gets the tables that have none. It must publish no updates or
	// deletes, since Postgres would then refuse them on those tables.
	InsertOnly string
	// Schemas, unless empty, are the only ones to look after.
	Schemas []string
	// ExcludeSchemas are never looked after.
	ExcludeSchemas []string
	// Report, if set, is called for each change once it has committed.
	Report func(Change)
}

// Change is what upkeep did about one table.
type Change struct {
	// Table is qualified, and quoted where SQL needs it.
	Table string
	// From and To name publications. Either is empty for none, and both are for
	// a table that has no publication to join.
	From, To string
	// Reason says what happened to the table, such as "lost its key".
	Reason string
}

// upkeep is the state of one attempt at a migration.
type upkeep struct {
	Options
	// owners own the publications.
	owners []uint32
	// before is the catalog as upkeep last left it, or nil outside an attempt.
	before tables
	// unlisted are the listings taken out to let a table go unlogged.
	unlisted map[uint32]listing
	// uncommitted are the changes that wait for the migration's commit.
	uncommitted []Change
	// undone says that the open transaction has rolled DDL back to a savepoint.
	undone bool
	// inTheWay names the tables that each statement was found to need unlisted. It
	// outlasts an attempt that starts over.
	inTheWay map[migrate.Statement][]string
}

// Hook returns the hook that does the upkeep. It serves one run at a time, and
// belongs ahead of any hook that looks at publications.
func Hook(options Options) (migrate.Hook, error) {
	if err := options.check(); err != nil {
		return migrate.Hook{}, err
	}
	u := &upkeep{Options: options, inTheWay: map[migrate.Statement][]string{}}
	return migrate.Hook{Before: u.begin, Statement: u.statement, Changed: u.changed, After: u.end}, nil
}

func (o Options) check() error {
	switch {
	case o.Publication == "" && o.InsertOnly == "":
		return errors.New("publication upkeep needs the name of a publication")
	case o.Publication == o.InsertOnly:
		return fmt.Errorf("publication %s cannot be for tables both with and without a key: name two", pg.Ident(o.Publication))
	}
	for _, name := range o.publications() {
		if strings.HasPrefix(name, "electric_publication_") {
			return fmt.Errorf("publication %s is Electric's, which keeps it up itself: name one of your own", pg.Ident(name))
		}
		if name == "shapedrop" {
			return errors.New(`publication "shapedrop" is for markers alone: name one of your own`)
		}
	}
	for _, schema := range o.Schemas {
		if slices.Contains(o.ExcludeSchemas, schema) {
			return fmt.Errorf("schema %s is both included and excluded", pg.Ident(schema))
		}
	}
	return nil
}

func (o Options) publications() []string {
	return slices.DeleteFunc([]string{o.Publication, o.InsertOnly}, func(name string) bool { return name == "" })
}

func (o Options) covers(schema string) bool {
	return !slices.Contains(o.ExcludeSchemas, schema) && (len(o.Schemas) == 0 || slices.Contains(o.Schemas, schema))
}

func (u *upkeep) begin(ctx context.Context, conn *pgx.Conn) (err error) {
	u.before, u.unlisted, u.uncommitted, u.undone = nil, map[uint32]listing{}, nil, false
	if err := u.checkPublications(ctx, conn); err != nil {
		return err
	}
	u.before, err = u.read(ctx, conn)
	return err
}

func (u *upkeep) changed(ctx context.Context, conn *pgx.Conn) error {
	if u.undone {
		return errStartOver
	}
	return u.apply(ctx, conn)
}

// end reports. After a failure it first sees to whatever committed all the same.
func (u *upkeep) end(ctx context.Context, conn *pgx.Conn, _ []notify.Marker, failure error) (err error) {
	if !errors.Is(failure, migrate.ErrStartOver) {
		clear(u.inTheWay)
	}
	if failure != nil {
		u.uncommitted = nil
		if u.before != nil && !conn.IsClosed() {
			err = u.apply(ctx, conn)
		}
	}
	u.report()
	u.before = nil
	return err
}

func (u *upkeep) report() {
	if u.Report != nil {
		for _, change := range u.uncommitted {
			u.Report(change)
		}
	}
	u.uncommitted = nil
}
