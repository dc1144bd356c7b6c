package check

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/internal/reach"
)

// findHazards lists the states in t.now that no purge repairs. conn sees what t.now shows.
func (t *trace) findHazards(ctx context.Context, conn *pgx.Conn) ([]effect, error) {
	if !t.published {
		return nil, nil
	}
	found, err := t.publisherHazards(ctx, conn)
	if err != nil {
		return nil, err
	}
	found = slices.Concat(droppedPublications(t.start, t.now), t.unpublished(), t.replacedIdentities(), found)
	for _, subscriber := range t.subscribers {
		theirs, err := t.subscriberHazards(ctx, conn, subscriber)
		if err != nil {
			return nil, err
		}
		found = append(found, theirs...)
	}
	unreadable, err := t.readerHazards(ctx, conn)
	// Two readers can meet the same one.
	seen := map[string]bool{}
	return slices.DeleteFunc(append(found, unreadable...), func(e effect) (again bool) {
		again, seen[e.key] = seen[e.key], true
		return again
	}), err
}

// obstacleRules gives the rule for each kind of obstacle that has one of its own.
var obstacleRules = map[reach.Kind]finding.Rule{
	reach.Refused:          finding.NoReplicaIdentity,
	reach.Unidentified:     finding.NoReplicaIdentity,
	reach.Narrower:         finding.ReplicaIdentityNarrower,
	reach.Incomparable:     finding.ReplicaIdentityIncomparable,
	reach.UnpublishedChild: finding.ChildUnpublished,
	reach.NoGrant:          finding.MissingGrant,
	reach.HiddenRows:       finding.RowSecurity,
	reach.NoColumn:         finding.SubscriberMissingColumn,
	reach.GeneratedCopy:    finding.SubscriberMissingColumn,
	reach.Stricter:         finding.SubscriberConstraint,
	reach.NoLabel:          finding.SubscriberMissingLabel,
	reach.NoNull:           finding.SubscriberConstraint,
}

// publisherEffect is the hazard for an obstacle that a migration can mend, in reach's words.
func publisherEffect(table *catalog.Table, o reach.Obstacle) effect {
	f := newFinding(obstacleRules[o.Kind], "%s", o.What)
	f.Fix = sentence("in the same migration, " + o.Step())
	e := tableEffect(table, o.Key, f)
	switch o.Kind {
	case reach.Unidentified:
		e.Downstream = "Updates and deletes succeed, and the slot's consumer goes wrong with no error. No purge repairs that."
	case reach.UnpublishedChild:
		// It is the parent's readers that miss the rows.
		e.table = table.Parent.OID
	}
	return e
}

// publisherHazards finds those that hold whoever is downstream. The scratch database has
// no slot, and may be of another version, so the real one's stand in.
func (t *trace) publisherHazards(ctx context.Context, conn *pgx.Conn) (found []effect, err error) {
	publisher, err := reach.ReadPublisher(ctx, conn, t.decoders()...)
	if err != nil {
		return nil, err
	}
	if t.live != nil {
		publisher.Version = t.live.Version
	}
	return append(t.hazardsOf(publisher), t.shapeHazards(publisher)...), nil
}

func (t *trace) hazardsOf(publisher reach.Publisher) (found []effect) {
	for _, o := range publisher.Obstacles() {
		if table := publisher.Named(o.Table); table.OID != t.historyTable {
			found = append(found, publisherEffect(table, o))
		}
	}
	for _, table := range publisher.Tables {
		// A partitioned table holds no rows: its partitions are tested instead.
		if !table.Partitioned {
			found = append(found, childHazards(publisher.Catalog, table)...)
		}
	}
	return found
}

// decoders returns the real slots that get every logged table.
func (t *trace) decoders() []reach.Decoder {
	if t.live == nil {
		return nil
	}
	return t.live.Decoders()
}

// replacedIdentities compares each table that has taken a streamed table's name with that one.
func (t *trace) replacedIdentities() (found []effect) {
	for _, table := range t.now.Tables {
		old := t.start.Named(table.Name)
		if old == nil || old.OID == table.OID {
			continue
		}
		sent := func(p *catalog.Publication) bool { return (p.Update || p.Delete) && p.SentAs(old) != nil }
		if o, lost := reach.Replaced(old, table); lost && (len(t.decoders()) > 0 || slices.ContainsFunc(t.start.Publications, sent)) {
			e := publisherEffect(table, o)
			e.key, e.table = e.key+" replaced", old.OID
			found = append(found, e)
		}
	}
	return found
}

func tableEffect(table *catalog.Table, key string, f finding.Finding) effect {
	f.Table = table.Schema + "." + table.Table
	return effect{Finding: f, key: fmt.Sprint(f.Rule, " ", table.OID, " ", key), table: table.OID}
}

// sentence makes one of a step. It adds no full stop after SQL, which may be pasted.
func sentence(step string) string {
	if !strings.HasSuffix(step, ";") {
		step += "."
	}
	return strings.ToUpper(step[:1]) + step[1:]
}

func displayName(table *catalog.Table) string { return display.Name(table.Schema, table.Table) }

func droppedPublications(start, now *catalog.Catalog) (found []effect) {
	for _, old := range start.Publications {
		what := "dropped"
		if p := now.Publication(old.Name); p != nil && p.OID == old.OID {
			continue
		} else if p != nil {
			what = "dropped and created again"
		} else if slices.ContainsFunc(now.Publications, func(p *catalog.Publication) bool { return p.OID == old.OID }) {
			what = "renamed, which to its consumers is a drop"
		}
		f := newFinding(finding.PublicationDropped, "publication %s is %s", display.Name(old.Name), what)
		f.Reach = &finding.Reach{Publications: []string{old.Name}}
		found = append(found, effect{Finding: f, key: fmt.Sprint(f.Rule, " ", old.OID)})
	}
	return found
}

// unpublished finds the published tables whose name now belongs to another table,
// which that publication does not carry.
func (t *trace) unpublished() (found []effect) {
	start, now := t.start, t.now
	for _, before := range start.Publications {
		p := now.Publication(before.Name)
		if p == nil {
			continue
		}
		replaced := func(table *catalog.Table) bool {
			if table == nil {
				return false
			}
			old := start.Named(table.Name)
			return old != nil && old.OID != table.OID && before.SentAs(old) != nil && p.SentAs(table) == nil
		}
		for _, table := range now.Tables {
			if !replaced(table) || table.Partition && replaced(table.Parent) {
				continue
			}
			f := newFinding(finding.TableUnpublished, "the new %s is not in publication %s, as the old one was", displayName(table), display.Name(p.Name))
			// Where the old table kept something back, this statement would publish it.
			if member := before.Members[start.Named(table.Name).OID]; !member.Filtered && member.ColumnList == nil {
				if f.Fix = "in the same migration"; t.maySubscribe(f) {
					f.Fix = "refresh subscriptions after the deploy, and " + f.Fix
				}
				f.Fix = sentence(fmt.Sprintf("%s, run: ALTER PUBLICATION %s ADD TABLE %s;", f.Fix, pg.Ident(p.Name), table.Name))
			}
			s := tableEffect(table, p.Name, f)
			s.table = start.Named(table.Name).OID
			found = append(found, s)
		}
	}
	return found
}

// without returns the names that are not in others.
func without(names, others []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(others, name) })
}

// childHazards compares a table that is streamed under its own name with each of
// its ancestors. Postgres keeps their types alike, but not their order.
func childHazards(now *catalog.Catalog, child *catalog.Table) (found []effect) {
	if child.Parent == nil || !slices.ContainsFunc(now.Publications, func(p *catalog.Publication) bool { return p.SentAs(child) == child }) {
		return nil
	}
	own := child.AllColumnNames()
	for queue := now.Parents(child); len(queue) > 0; queue = queue[1:] {
		parent := queue[0]
		inherited := parent.AllColumnNames()
		if slices.Equal(own, inherited) {
			queue = append(queue, now.Parents(parent)...)
			continue
		}
		difference := "has its columns in another order than"
		if extra := without(own, inherited); len(extra) > 0 {
			difference = "has " + display.Names("column", extra) + " beyond those of"
		}
		found = append(found, tableEffect(child, fmt.Sprint(parent.OID, difference),
			newFinding(finding.ChildColumnsDiffer, "%s is published, and %s %s", displayName(child), difference, displayName(parent))))
	}
	return found
}
