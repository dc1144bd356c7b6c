package reach

import (
	"context"
	_ "embed"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/electricdb"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
)

// A Publisher is as much of a database as shows the obstacles that hold whoever is
// downstream.
type Publisher struct {
	// Catalog holds only the tables that may have one, and every table in a tree.
	*catalog.Catalog
	// Decoders are its slots that get every logged table, whatever is published.
	Decoders []Decoder
}

// Decoder is a slot that gets every logged table.
type Decoder struct{ Name, Plugin string }

// IsDecoder is SQL that is true of a Decoder's row of pg_replication_slots. Only pgoutput knows
// of publications, but Supabase Realtime reads its own and passes wal2json the list of tables.
const IsDecoder = `(plugin <> 'pgoutput' AND NOT starts_with(slot_name, 'supabase_realtime_'))`

//go:embed unusual.sql
var unusualQuery string

// ReadPublisher reads db, and waits for no lock. With no publication and no decoder, it
// makes one small query. assumed are decoders to count besides db's own.
func ReadPublisher(ctx context.Context, db sql.DB, assumed ...Decoder) (Publisher, error) {
	p := Publisher{Catalog: &catalog.Catalog{}}
	err := pg.WithRollback(ctx, db, func(db sql.DB) (err error) {
		var unusual []uint32
		if err := db.QueryRow(ctx, fmt.Sprintf(unusualQuery, IsDecoder), pgx.QueryExecModeExec, len(assumed) > 0).Scan(&p.Decoders, &unusual); err != nil || len(unusual) == 0 {
			return err
		}
		p.Catalog, err = catalog.Read(ctx, db, catalog.Types, unusual...)
		return err
	})
	if err != nil {
		return Publisher{Catalog: &catalog.Catalog{}}, fmt.Errorf("see whether changes can be published: %w", err)
	}
	p.Decoders = append(p.Decoders, assumed...)
	return p, nil
}

// Obstacles returns them all. The Table of each is the one to mend, which may be a
// partition or a child.
func (p Publisher) Obstacles() (found []Obstacle) {
	for _, t := range p.Tables {
		if t.Partitioned || t.Unlogged {
			continue
		}
		found = append(found, p.unpublishedChildren(t)...)
		if o, refused := refusal(p.Catalog, t); refused {
			found = append(found, o)
		} else if len(p.Decoders) > 0 || slices.ContainsFunc(p.Publications, sendsUpdatesOf(t)) {
			found = append(found, p.identity(t)...)
		}
	}
	return found
}

func sendsUpdatesOf(t *catalog.Table) func(*catalog.Publication) bool {
	return func(p *catalog.Publication) bool { return (p.Update || p.Delete) && p.SentAs(t) != nil }
}

// refusal reports whether Postgres refuses to update or delete a row of leaf, because it
// could not tell a subscriber which row that is. Any one publication is enough for that.
func refusal(c *catalog.Catalog, leaf *catalog.Table) (Obstacle, bool) {
	f := identityFault(c, leaf)
	if f.why == "" {
		return Obstacle{}, false
	}
	return Obstacle{
		Key: key("identity", leaf.OID, ""), Table: leaf.Name, Severity: Limits, Kind: Refused,
		What: fmt.Sprintf("%s %s, so the publisher refuses every UPDATE and DELETE of it", leaf.Name, f.why),
	}.mendedBy(f.step(c, leaf)), true
}

// A fault is what is wrong with a replica identity. why follows the table's name, and
// advice is a way to mend it other than by choosing another identity.
type fault struct{ why, advice string }

// step adds to the advice an identity that would do, if there is one.
func (f fault) step(c *catalog.Catalog, leaf *catalog.Table) string {
	if statement := betterIdentity(c, leaf); statement != "" {
		return f.advice + ", or " + run(statement)
	}
	return f.advice
}

// identityFault makes the tests that Postgres does at each UPDATE or DELETE.
func identityFault(c *catalog.Catalog, leaf *catalog.Table) fault {
	identity, full := loggedColumns(leaf), leaf.Identity == "f"
	for _, p := range c.Publications {
		if !sendsUpdatesOf(leaf)(p) {
			continue
		}
		sentAs, in := p.SentAs(leaf), "in publication "+pg.Ident(p.Name)
		member := p.Members[sentAs.OID]
		listed, unsent := member.ColumnList != nil, firstMissing(identity, p.Sends(sentAs))
		widen := "add it to the column list"
		if full {
			// Even a list of every column is refused.
			widen = "publish it with no column list"
		}
		switch filtered := firstMissing(sentAs.ColumnNames(member.FilterColumns), identity); {
		case identity == nil:
			return absence(leaf)
		case listed && unsent != "":
			return fault{fmt.Sprintf("has column %s in its replica identity, and a column list leaves that out %s", pg.Ident(unsent), in), widen}
		case listed && full:
			return fault{"has REPLICA IDENTITY FULL, which allows no column list, and has one " + in, widen}
		case unsent != "" && c.Version >= 18:
			// Before Postgres 18 a generated column is not sent either, but nothing objects.
			f := fault{fmt.Sprintf("has generated column %s in its replica identity, and that is not sent %s", pg.Ident(unsent), in),
				"set publish_generated_columns = stored " + in}
			if leaf.Column(unsent).Virtual {
				f.advice = "drop the column, since a virtual one is never sent"
			}
			return f
		case filtered != "":
			return fault{fmt.Sprintf("has a row filter on column %s %s, and that is not in its replica identity", pg.Ident(filtered), in),
				"filter on columns of the replica identity alone"}
		}
	}
	return fault{}
}

// absence says why leaf has no replica identity.
func absence(leaf *catalog.Table) fault {
	switch {
	case leaf.Identity == "i":
		return fault{"has no replica identity, since the index that was it is gone", "name a unique index with REPLICA IDENTITY USING INDEX"}
	case leaf.Identity == "n":
		return fault{"has no replica identity, since that is set to NOTHING", "give it a primary key and REPLICA IDENTITY DEFAULT"}
	case leaf.KeyDeferrable:
		return fault{"has no replica identity, since its primary key is deferrable", "make the key NOT DEFERRABLE"}
	}
	return fault{"has no replica identity", "give it a primary key"}
}

// firstMissing returns the first of names that is not among others, or "".
func firstMissing(names, others []string) string {
	if i := slices.IndexFunc(names, func(name string) bool { return !slices.Contains(others, name) }); i >= 0 {
		return names[i]
	}
	return ""
}

// betterIdentity returns the statement that gives leaf a replica identity against which
// this file finds nothing, or "" if it has to get a key first.
func betterIdentity(c *catalog.Catalog, leaf *catalog.Table) string {
	type choice struct {
		sql, identity string
		index         []string
	}
	var indexes []choice
	for _, k := range leaf.UniqueKeys {
		indexes = append(indexes, choice{"USING INDEX " + pg.Ident(k.Name), "i", k.Columns})
	}
	// FULL serves a copy whatever its key is. But where an index is gone, the newest is
	// most likely that one, rebuilt.
	choices := []choice{{sql: "DEFAULT", identity: "d"}, {sql: "FULL", identity: "f"}}
	switch {
	case slices.ContainsFunc(c.Publications, func(p *catalog.Publication) bool { return electricdb.IsPublication(p.Name) }):
		// Electric may be asked for any table, and would undo any other choice.
		choices = choices[1:]
	case leaf.Identity == "i":
		choices = append(indexes, choices...)
	default:
		choices = append(choices, indexes...)
	}
	for _, choice := range choices {
		t := *leaf
		t.Identity, t.IdentityIndex = choice.identity, choice.index
		if loggedColumns(&t) != nil && identityFault(c, &t).why == "" && widerRelative(&t) == nil && incomparable(c, &t) == "" {
			return setIdentity(leaf, choice.sql)
		}
	}
	return ""
}

func setIdentity(t *catalog.Table, identity string) string {
	return fmt.Sprintf("ALTER TABLE %s REPLICA IDENTITY %s", t.Name, identity)
}

// identity judges that of a table whose updates are streamed, and not refused.
func (p Publisher) identity(leaf *catalog.Table) []Obstacle {
	o := Obstacle{Table: leaf.Name, Severity: Limits}
	var f fault
	if loggedColumns(leaf) == nil {
		f, o.Key, o.Kind = absence(leaf), key("unidentified", leaf.OID, ""), Unidentified
		slot := p.Decoders[max(0, slices.IndexFunc(p.Decoders, func(d Decoder) bool { return d.Plugin == "wal2json" }))]
		if slot.Plugin == "wal2json" {
			f.why += ", so wal2json leaves every UPDATE and DELETE of it out of slot " + pg.Ident(slot.Name)
		} else {
			f.why += ", so slot " + pg.Ident(slot.Name) + " is not told which row an UPDATE or DELETE of it is for"
		}
	} else if wider := widerRelative(leaf); wider != nil {
		o.Key, o.Kind = key("narrower", leaf.OID, ""), Narrower
		f = fault{fmt.Sprintf("has a replica identity without column %s, unlike %s, so its updates and deletes come without that old value",
			pg.Ident(firstMissing(loggedColumns(wider), loggedColumns(leaf))), wider.Name), "give the table and its partitions one replica identity"}
	} else if why := incomparable(p.Catalog, leaf); why != "" {
		o.Key, o.Kind = key("incomparable", leaf.OID, ""), Incomparable
		f = fault{"has no key, so under REPLICA IDENTITY FULL a copy finds its rows by comparing every column, and " + why,
			"give it a primary key, or " + useEquality}
	} else {
		return nil
	}
	o.What = leaf.String() + " " + f.why
	return []Obstacle{o.mendedBy(f.step(p.Catalog, leaf))}
}

// widerRelative returns a table whose replica identity a reader would expect of a partition,
// and which has a column that the partition's lacks. That is a table above it, or one of
// the partitions beside it if all of those are FULL. Postgres passes no identity down.
func widerRelative(leaf *catalog.Table) *catalog.Table {
	relatives := leaf.Lineage()[1:]
	if len(relatives) == 0 {
		return nil
	}
	beside := func(t *catalog.Table) bool { return t.OID != leaf.OID && !t.Partitioned }
	siblings := leaf.Parent.Children
	if !slices.ContainsFunc(siblings, func(t *catalog.Table) bool { return beside(t) && t.Identity != "f" }) {
		if i := slices.IndexFunc(siblings, beside); i >= 0 {
			relatives = append(relatives, siblings[i])
		}
	}
	for _, t := range relatives {
		if firstMissing(loggedColumns(t), loggedColumns(leaf)) != "" {
			return t
		}
	}
	return nil
}

// incomparable says what keeps a copy like leaf from finding a row by its whole value, if
// that is how it would have to.
func incomparable(c *catalog.Catalog, leaf *catalog.Table) string {
	if leaf.Identity != "f" || leaf.LookupColumns() != nil {
		return ""
	}
	for _, column := range leaf.Columns {
		if t := withoutEquality(c, column); t != nil && !column.Generated {
			return fmt.Sprintf("type %s in column %s has no equality", t.Name, pg.Ident(column.Name))
		}
	}
	return ""
}

// Replaced returns the obstacle, if there is one, in a streamed table that has taken the
// name of old. Neither CREATE TABLE … LIKE nor a rename carries a replica identity over.
func Replaced(old, t *catalog.Table) (Obstacle, bool) {
	// With no identity at all, it is among the Obstacles.
	if old.Identity != "f" || t.IdentityColumns() == nil || t.Partitioned {
		return Obstacle{}, false
	}
	return Obstacle{
		Key: key("narrower", t.OID, ""), Table: t.Name, Severity: Limits, Kind: Narrower,
		What: fmt.Sprintf("the new %s lacks the REPLICA IDENTITY FULL that the old one had, so its updates and deletes come with no old value but the key", t.Name),
	}.mendedBy(run(setIdentity(t, "FULL"))), true
}

// unpublishedChildren returns an obstacle for each publication that sends a parent of
// child, and not child. Unlike a partition, a new child does not join its parent's.
func (p Publisher) unpublishedChildren(child *catalog.Table) (found []Obstacle) {
	for _, parent := range p.Parents(child) {
		for _, publication := range p.Publications {
			// Electric lists the tables that have shapes, and takes any other out again.
			if !parent.Partitioned && publication.SentAs(parent) != nil && publication.SentAs(child) == nil &&
				!electricdb.IsPublication(publication.Name) {
				o := unpublishedChild(parent, child, publication.Name, publication.Update || publication.Delete)
				o.Key += publication.Name
				found = append(found, o)
			}
		}
	}
	return found
}

// unpublishedChild words that obstacle. keyed means that the publication sends updates or
// deletes, so that the child, which inherits no key, needs a replica identity to join it.
func unpublishedChild(parent, child *catalog.Table, publication string, keyed bool) Obstacle {
	var statements []string
	if key := parent.IdentityColumns(); keyed && loggedColumns(child) == nil {
		if key != nil && child.Key == nil && child.Identity == "d" {
			statements = append(statements, fmt.Sprintf("ALTER TABLE %s ADD PRIMARY KEY (%s)", child.Name, pg.Idents(key)))
		} else {
			statements = append(statements, setIdentity(child, "FULL"))
		}
	}
	return Obstacle{
		Key: key("child", child.OID, ""), Table: child.Name, Severity: Limits, Kind: UnpublishedChild,
		What: fmt.Sprintf("%s inherits from %s and is not published in %s, so the copy lacks its rows", child.Name, parent.Name, pg.Ident(publication)),
	}.mendedBy(run(append(statements, fmt.Sprintf("ALTER PUBLICATION %s ADD TABLE %s", pg.Ident(publication), child.Name))...))
}
