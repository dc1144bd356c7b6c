// Package reach answers one question: can the next change to a published table reach
// its copy? Comparing rows cannot, since a copy that is equal now may stop its
// subscription, or go wrong, at the next write.
//
// Check answers from the catalogs of both ends. Publisher and Unreadable give the part
// of that answer which holds whoever is downstream.
//
//	file            what stands in the way
//	publisher.go    a replica identity that will not do for any copy; an unpublished child
//	electric.go     the same, once Electric has published a table
//	columns.go      a column, label or field that is missing, or takes fewer values
//	constraints.go  a stricter constraint or unique index; another generated value
//	identity.go     a replica identity by which the worker cannot find the row
//	inheritance.go  a row that no partition takes; a child that has other parents
//	rights.go       row-level security or a missing grant, at either end
//
// implication.go asks the planner whether one constraint follows from others.
// snapshot.go reads a subscriber once, for a caller that checks it many times.
package reach

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
)

// End is one database, and its catalog.
type End struct {
	*catalog.Catalog
	DB sql.DB
	// snapshot stands in for DB in an End from Snapshot.
	snapshot *snapshot
}

// Ends are the databases that a row passes through.
type Ends struct {
	// Source is where rows are written, and so where constraints are checked.
	// Upstream is the subscriber's own publisher: Source, or a forwarder.
	Source, Upstream, Local End
	// Readers holds the role that each subscription logs in to Upstream as, by the
	// subscription's OID, where that is known.
	Readers map[uint32]string
	// SkipLocked leaves out the tables that someone else has locked, for a caller that is
	// keeping writers or a worker waiting.
	SkipLocked bool
}

// Severity says how sure an obstacle is to do harm.
type Severity int

const (
	// Stops means that an ordinary write stops the subscription, or is lost.
	Stops Severity = iota
	// Limits means that only some writes fail, which the owner may never make. A table with no
	// replica identity, say, is fine while it is only inserted into.
	Limits
	// InitialCopyOnly means that the stream is unaffected, but a new initial copy would go
	// wrong.
	InitialCopyOnly
)

// Obstacle is one reason why a table's changes may not reach its copy.
type Obstacle struct {
	// Key identifies it across runs and renames. It is stored in the ledger's notes.
	Key string
	// Table is the published table that it concerns.
	Table    pg.Name
	Severity Severity
	// What names the cause, and Fix the next step.
	What, Fix string
	// RepairSQL removes it when run on the subscriber, and may be empty. Drops means that it
	// does so by dropping something.
	RepairSQL string
	Drops     bool
	Kind      Kind
}

// Kind is a class of obstacles that a repair or check treats apart.
type Kind int

// The kinds. An obstacle of none of these has the zero Kind.
const (
	// Refused is a table with no replica identity that will do, so that the publisher refuses
	// its updates and deletes. Unidentified is one whose lack only a slot's plugin meets.
	Refused Kind = iota + 1
	Unidentified
	// Narrower is a replica identity that leaves out columns which readers count on.
	Narrower
	// Incomparable is REPLICA IDENTITY FULL with no key, beside a type with no equality.
	Incomparable
	// UnpublishedChild is an inheriting child that its parent's publication leaves out, and
	// OtherParents one that has other parents on the subscriber.
	UnpublishedChild
	OtherParents
	// NoGrant and HiddenRows keep a role from reading a published table in full. Unwritable
	// keeps a subscription's worker from writing to the copy.
	NoGrant
	HiddenRows
	Unwritable
	// NoColumn, NoLabel and OtherFields are what the copy or its types lack, and NoNull is a
	// NOT NULL that only the copy has.
	NoColumn
	NoLabel
	OtherFields
	NoNull
	// GeneratedCopy is a column that is sent, and that the copy generates.
	GeneratedCopy
	// Stricter is a constraint on the subscriber. Its owner may know that no write
	// will break it.
	Stricter
)

// OfShape reports whether giving the copy the publisher's columns and types removes it.
func (k Kind) OfShape() bool { return k == NoColumn || k == NoLabel || k == OtherFields || k == NoNull }

// OfRights reports whether it is a right that a subscription lacks, at either end.
func (k Kind) OfRights() bool { return k == NoGrant || k == HiddenRows || k == Unwritable }

func (o Obstacle) Error() string { return o.What + ": " + o.Fix }

// Report is what Check found.
type Report struct {
	Obstacles []Obstacle
	// Matched holds the keys of the subscriber's constraints and parents that the publisher
	// has too. If one later turns up as an obstacle, it was the publisher that changed.
	Matched []string
}

// A pair is a published table and its copy, which is nil if there is none yet.
type pair struct{ up, local *catalog.Table }

type checker struct {
	Ends
	Report
	// copies are the pairs that have a copy.
	pairs, copies []pair
	found         map[string]bool
	// err is the first failure of explain.
	err error
}

// Check looks at every published table for which skip is false. It changes nothing.
// Each DB may be in a transaction, and then that transaction's changes count.
func Check(ctx context.Context, ends Ends, skip func(pg.Name) bool) (Report, error) {
	c := &checker{Ends: ends, found: map[string]bool{}}
	busy, err := ends.busy(ctx)
	if err != nil {
		return Report{}, fmt.Errorf("see which tables are locked: %w", err)
	}
	for _, up := range ends.Upstream.Tables {
		if up.Streamed && !skip(up.Name) && !busy[up.Name] {
			c.pairs = append(c.pairs, pair{up, ends.Local.Named(up.Name)})
		}
	}
	for _, p := range c.pairs {
		c.publisherIdentity(p.up)
		c.inheritance(p)
		if p.local != nil {
			c.copies = append(c.copies, p)
			c.subscriberIdentity(p)
		}
	}
	for _, p := range c.copies {
		c.columns(ctx, p)
	}
	for _, check := range []func(context.Context) error{c.constraints, c.partitions, c.readers, c.workers} {
		if err := cmp.Or(check(ctx), c.err); err != nil {
			return Report{}, fmt.Errorf("see whether changes can reach the subscriber: %w", err)
		}
	}
	slices.SortStableFunc(c.Obstacles, func(a, b Obstacle) int { return int(a.Severity - b.Severity) })
	return c.Report, nil
}

// busy returns the tables that SkipLocked leaves out, with their ancestors.
func (ends Ends) busy(ctx context.Context) (map[pg.Name]bool, error) {
	busy := map[pg.Name]bool{}
	if !ends.SkipLocked {
		return busy, nil
	}
	for _, end := range []End{ends.Source, ends.Local} {
		oids, err := catalog.Busy(ctx, end.DB)
		if err != nil {
			return nil, err
		}
		for _, oid := range oids {
			for t := end.Table(oid); t != nil; t = t.Parent {
				busy[t.Name] = true
			}
		}
	}
	return busy, nil
}

// add reports an obstacle, once for each table. Its Fix defaults to running its RepairSQL.
func (c *checker) add(up *catalog.Table, o Obstacle) {
	if o.Table = up.Name; o.Fix == "" {
		o.Fix = onSubscriber(o.RepairSQL)
	}
	if key := o.Key + " " + up.String(); !c.found[key] {
		c.found[key] = true
		c.Obstacles = append(c.Obstacles, o)
	}
}

// addUnless reports o, or records it as Matched if the two ends are alike.
func (c *checker) addUnless(up *catalog.Table, o Obstacle, alike bool) {
	if alike {
		c.Matched = append(c.Matched, o.Key)
	} else {
		c.add(up, o)
	}
}

func onSubscriber(statement string) string { return "on the subscriber, " + run(statement) }

// run words a step that is SQL. The SQL comes last, so that it can be pasted.
func run(statements ...string) string { return "run: " + strings.Join(statements, "; ") + ";" }

const onPublisher = "on the publisher, "

// mendedBy gives o a step to take on the publisher.
func (o Obstacle) mendedBy(step string) Obstacle {
	o.Fix = onPublisher + step
	return o
}

// Step returns the Fix for someone who is already at work on the publisher.
func (o Obstacle) Step() string { return strings.TrimPrefix(o.Fix, onPublisher) }

// key joins what identifies an obstacle: a rule, an OID, and a name or number.
func key(rule string, oid uint32, detail any) string { return fmt.Sprint(rule, " ", oid, " ", detail) }

// columnKey is the key for a column of a copy. Partitions share their root's, so that an
// accepted obstacle stays accepted when a partition is added.
func columnKey(rule string, t *catalog.Table, column string) string {
	root := t.Lineage()[len(t.Lineage())-1]
	return key(rule, root.OID, root.Column(column).Num)
}
