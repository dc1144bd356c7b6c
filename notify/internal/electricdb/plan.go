package electricdb

import (
	"crypto/rand"
	"fmt"
	"maps"
	"math"
	mathrand "math/rand/v2"
	"reflect"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// Decoy is the plan for one table's decoy. It makes one change, which is true of the
// real table, since other readers take it for the real table's:
//
//	an echo   an UPDATE of a real row that changes nothing
//	a blank   a DELETE of a row that is not there
//
// The echo is the rule. The blank is for an empty table, and for one whose rows might
// stop a subscriber to another publication:
//
//	it has no primary key           the subscriber compares every column, and json has no equality
//	its columns or types changed    the subscriber may not have the change yet
//	it was rewritten, and has a     the new value may be one that another row still has there
//	second unique index
type Decoy struct {
	table   *catalog.Table
	columns []string
	blank   bool
	// noBlank is set where a subscriber would have to find a partition for the blank.
	noBlank   *Refusal
	forcesRLS bool
	// publication is Electric's, and filter the OID of its row for the table if that has a row filter.
	publication *catalog.Publication
	filter      []uint32
}

// Plan returns the decoy that follows a table's markers. Check Refusals first.
func (s *Survey) Plan(t *catalog.Table, markers []notify.Marker) Decoy {
	facts, carriers := s.facts.Tables[t.OID], s.carriers(t)
	d := Decoy{table: t, columns: s.sentColumns(t), forcesRLS: facts.ForcesRLS, publication: s.Publication(s.sender.Stream.Publication)}
	if member := d.publication.Members[t.OID]; member.Filtered {
		d.filter = []uint32{member.OID}
	}
	routed := slices.IndexFunc(carriers, func(p *catalog.Publication) bool { return t.Partitioned && p.ViaRoot && p.Delete })
	if routed >= 0 {
		d.noBlank = s.harm(carriers[routed], "would send the decoy of an empty partitioned table, and a subscriber that has no partition for it would stop")
	}
	if len(carriers) == 0 || routed >= 0 {
		return d
	}
	d.blank = len(t.Key) == 0
	for _, m := range markers {
		change, err := m.Change()
		if err != nil || change.Before == nil || change.After == nil {
			continue
		}
		before, after := change.Before, change.After
		d.blank = d.blank || m.Kind == notify.Rewritten && facts.OtherUnique || !slices.Equal(before.Columns, after.Columns) ||
			!maps.EqualFunc(before.Types, after.Types, func(a, b notify.Type) bool { return reflect.DeepEqual(a, b) })
		// A column that the subscriber lacks stops it, even if it holds only NULL.
		known := slices.DeleteFunc(slices.Clone(d.columns), func(name string) bool {
			named := func(c notify.Column) bool { return c.Name == name }
			return slices.ContainsFunc(after.Columns, named) && !slices.ContainsFunc(before.Columns, named) && !slices.Contains(Key(t), name)
		})
		if len(known) > 0 {
			d.columns = known
		}
	}
	return d
}

// sentColumns names the columns that every publication of the decoy sends of the real
// table. In the decoy a generated column is a plain one, which all would send.
func (s *Survey) sentColumns(t *catalog.Table) (names []string) {
	own := s.Publication(s.sender.Stream.Publication)
	if own == nil {
		own = &catalog.Publication{}
	}
	names = own.Sends(t)
	for _, p := range s.carriers(t) {
		sent := p.Sends(t)
		names = slices.DeleteFunc(names, func(name string) bool { return !slices.Contains(sent, name) })
	}
	return names
}

// madeUp returns, as SQL, a value that is unlikely to be in a key column, or "" for a type
// that it has none of. Some readers refuse a DELETE whose key is NULL.
func madeUp(column *catalog.Column) string {
	var value any
	switch column.TypeOID {
	case pgtype.Int2OID:
		value = -1 - mathrand.IntN(math.MaxInt16)
	case pgtype.Int4OID, pgtype.Int8OID:
		value = -1 - mathrand.IntN(math.MaxInt32)
	case pgtype.UUIDOID:
		value = fmt.Sprintf("%016x%016x", mathrand.Uint64(), mathrand.Uint64())
	case pgtype.TextOID, pgtype.VarcharOID:
		value = rand.Text()
	default:
		return ""
	}
	return fmt.Sprintf("%s::%s", pg.Literal(fmt.Sprint(value)), column.Type)
}
