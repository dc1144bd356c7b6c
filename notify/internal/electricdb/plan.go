package electricdb

import (
	"crypto/rand"
	"fmt"
	"math"
	mathrand "math/rand/v2"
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
// The echo is the rule. The blank is for an empty table, and, if there may be a subscriber,
// for one whose rows might harm it:
//
//	it has no key to find a row by     the subscriber compares every column, and json has no equality
//	it has a NOT VALID constraint      the subscriber checks the row, which may be one that fails
//	its values, columns or key changed a subscriber that has yet to migrate cannot read the row,
//	                                   or takes it in and then converts it a second time
//
// It has the columns that are sent of the real table, even those that a subscriber may
// still lack. One that partitions the table would go on reading updates by the decoy's.
type Decoy struct {
	survey  *Survey
	table   *catalog.Table
	columns []string
	blank   bool
	// retyped names the columns that a subscriber may still have as another type.
	retyped []string
	// filter is the OID of the table's row in Electric's publication, if that has a row filter.
	filter []uint32
}

// rowsKept are the kinds of marker that leave a table's rows as a subscriber has them.
var rowsKept = []notify.Kind{notify.Children, notify.Persistence, notify.Publication, notify.Manual}

// Plan returns the decoy that follows a table's markers. Check Refusals first.
func (s *Survey) Plan(t *catalog.Table, markers []notify.Marker) Decoy {
	d := Decoy{survey: s, table: t, columns: s.sentColumns(t)}
	if member := s.own().Members[t.OID]; member.Filtered {
		d.filter = []uint32{member.OID}
	}
	// A publication that is kept by hand may have subscribers of its own. Nobody subscribes to
	// one that Electric owns, whose tables come and go.
	shared := len(s.facts.Readers) > 0 && s.sender.Stream.Role != s.facts.PublicationOwner.Name
	if len(s.carriers(t)) == 0 && !shared {
		return d
	}
	d.blank = len(t.Key) == 0 || t.KeyDeferrable || t.KeyInvalid || s.facts.Tables[t.OID].Unvalidated
	for _, m := range markers {
		d.blank = d.blank || !slices.Contains(rowsKept, m.Kind)
		if change, err := m.Change(); err == nil && change.Before != nil {
			for _, before := range change.Before.Columns {
				if now := t.Column(before.Name); now != nil && now.Type != before.Type {
					d.retyped = append(d.retyped, before.Name)
				}
			}
		}
	}
	return d
}

// sentColumns names the columns that every publication of the decoy sends of the real
// table. In the decoy a generated column is a plain one, which all would send.
func (s *Survey) sentColumns(t *catalog.Table) []string {
	names := s.own().Sends(t)
	for _, p := range s.carriers(t) {
		sent := p.Sends(t)
		names = slices.DeleteFunc(names, func(name string) bool { return !slices.Contains(sent, name) })
	}
	return names
}

// madeUpKey returns the blank's key, as SQL by column, since some readers refuse a DELETE
// whose key is NULL. A retyped column gets no value: only NULL suits both types.
func (d Decoy) madeUpKey() map[string]string {
	key := map[string]string{}
	for _, name := range d.table.Key {
		if value := madeUp(d.table.Column(name)); value != "" && !slices.Contains(d.retyped, name) {
			key[name] = value
		}
	}
	return key
}

// madeUp returns, as SQL, a value that is unlikely to be in a key column, or "" for a type
// that it has none of.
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
