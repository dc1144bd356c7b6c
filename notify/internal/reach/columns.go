package reach

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// columns finds the columns of a copy that cannot take every value that is sent.
func (c *checker) columns(ctx context.Context, p pair) {
	for _, sent := range p.up.Columns {
		// A column that both ends generate is not sent, but its type has to fit as well.
		if local := p.local.Column(sent.Name); !sent.Withheld || sent.Generated && local != nil && local.Generated {
			c.column(ctx, p, sent)
		}
	}
	for _, local := range p.local.Columns {
		if !p.up.Sends(local.Name) && !local.Defaulted && local.NotNull {
			c.add(p.up, Obstacle{
				Key: columnKey("unfilled", p.local, local.Name), Kind: NoNull,
				What: fmt.Sprintf("column %s of the copy of %s is not sent, has no default and cannot be NULL", pg.Ident(local.Name), p.up.Name),
				Fix:  "on the subscriber, give it a default, or " + run(fmt.Sprintf("ALTER TABLE %s ALTER COLUMN %s DROP NOT NULL", p.local.Name, pg.Ident(local.Name))),
			})
		}
	}
}

func (e End) refusesNull(column catalog.Column) bool {
	_, domains := e.Unwrap(column.Part)
	return column.NotNull || slices.ContainsFunc(domains, func(d *catalog.Type) bool { return d.NotNull })
}

func (c *checker) column(ctx context.Context, p pair, sent catalog.Column) {
	local := p.local.Column(sent.Name)
	alter := "ALTER TABLE " + p.local.String()
	where := fmt.Sprintf("column %s of %s", pg.Ident(sent.Name), p.up.Name)
	if local == nil {
		c.add(p.up, Obstacle{Key: key("column", p.local.OID, sent.Name), Kind: NoColumn, What: "the subscriber lacks " + where,
			Fix: fmt.Sprintf("on the subscriber, run: %s ADD COLUMN %s;", alter, sent.Definition())})
		return
	}
	if local.Generated && !sent.Withheld {
		c.add(p.up, Obstacle{Key: columnKey("generated", p.local, local.Name), Kind: GeneratedCopy, What: where + " is sent, but generated on the subscriber",
			Fix: fmt.Sprintf("on the subscriber, run: %s ALTER COLUMN %s DROP EXPRESSION;", alter, pg.Ident(sent.Name))})
	}
	// Go by the source's column, since a forwarder's may allow values that are never written.
	written, end := sent, c.Upstream
	if source := c.Source.Named(p.up.Name); source != nil && source.Column(sent.Name) != nil {
		written, end = *source.Column(sent.Name), c.Source
	}
	if local.NotNull && !end.refusesNull(written) {
		c.add(p.up, Obstacle{Key: columnKey("not null", p.local, local.Name), Kind: NoNull, What: where + " is NOT NULL on the subscriber only",
			Fix: fmt.Sprintf("on the subscriber, run: %s ALTER COLUMN %s DROP NOT NULL;", alter, pg.Ident(sent.Name))})
	}
	v := value{checker: c, pair: p, writer: end, where: where, key: columnKey("type", p.local, local.Name)}
	v.fits(ctx, written.Part, local.Part, written.NotNull)
}

// A value is the check of one column: whether the type that it is copied as takes every value
// of the type that it is written as.
type value struct {
	*checker
	pair
	writer     End
	where, key string
}

// fits compares the two types, and then the types that they are made of.
func (v value) fits(ctx context.Context, written, copied catalog.Part, notNull bool) {
	written, writtenDomains := v.writer.Unwrap(written)
	copied, copiedDomains := v.Local.Unwrap(copied)
	v.domains(ctx, written, writtenDomains, copiedDomains, notNull)
	from, to := v.writer.Type(written.TypeOID), v.Local.Type(copied.TypeOID)
	other := Obstacle{
		Key: v.key, Fix: "give it the publisher's type on the subscriber",
		What: fmt.Sprintf("%s holds %s, which the subscriber takes as %s", v.where, written.Type, copied.Type),
	}
	switch {
	case from == nil || to == nil:
	case v.up.Via.Binary && (from.Kind != to.Kind || catalog.BuiltIn(from.OID) && from.OID != to.OID) && (!isText(from) || !isText(to)):
		other.Fix += fmt.Sprintf(", or run ALTER SUBSCRIPTION %s SET (binary = false) there", v.up.Via.Ident())
		v.add(v.up, other)
	case from.Kind == catalog.Enum && to.Kind == catalog.Enum:
		for _, label := range from.Labels {
			if !to.HasLabel(label.Name) {
				v.add(v.up, Obstacle{Key: key("label", to.OID, label.OID), Kind: NoLabel,
					Fix:  onSubscriber("ALTER TYPE " + to.Name + " ADD VALUE " + pg.Literal(label.Name)),
					What: fmt.Sprintf("type %s, in %s, lacks label %q on the subscriber", to.Name, v.where, label.Name)})
			}
		}
	case from.Kind == catalog.Composite && to.Kind == catalog.Composite && !sameFields(from, to):
		v.add(v.up, Obstacle{Key: key("fields", to.OID, ""), Kind: OtherFields,
			What: fmt.Sprintf("type %s, in %s, has other attributes on the subscriber", to.Name, v.where),
			Fix:  fmt.Sprintf("give it those of the publisher's %s there, in the same order", from.Name)})
	case from.Kind == to.Kind && len(from.Parts) > 0:
		for i, part := range from.Parts {
			into := to.Parts[i]
			if from.Kind == catalog.Array {
				part.Type, part.Typmod, into.Type, into.Typmod = written.Type, written.Typmod, copied.Type, copied.Typmod
			}
			// An array's element or a composite's attribute can be NULL. A range's bound
			// cannot.
			v.fits(ctx, part, into, from.Kind != catalog.Array && from.Kind != catalog.Composite)
		}
	case !takes(to, copied, from, written):
		other.Severity, other.What = Limits, other.What+", and not every value may fit"
		v.add(v.up, other)
	}
}

// domains compares the subscriber's domain constraints with the publisher's.
func (v value) domains(ctx context.Context, base catalog.Part, written, copied []*catalog.Type, notNull bool) {
	var ensured []string
	names := map[string]bool{}
	for _, domain := range written {
		notNull = notNull || domain.NotNull
		for _, check := range domain.Checks {
			ensured, names[check.Name] = append(ensured, check.Definition), true
		}
	}
	for _, domain := range copied {
		stricter := func(name, what, drop string) Obstacle {
			return Obstacle{Key: key("domain", domain.OID, name), Kind: Stricter, RepairSQL: "ALTER DOMAIN " + domain.Name + " " + drop, Drops: true,
				What: fmt.Sprintf("%s of domain %s, in %s, refuses values on the subscriber that the publisher allows", what, domain.Name, v.where)}
		}
		if domain.NotNull {
			v.addUnless(v.up, stricter("", "the NOT NULL", "DROP NOT NULL"), notNull)
		}
		for _, check := range domain.Checks {
			implied := slices.Contains(ensured, check.Definition) || v.provesOfValue(ctx, v.writer, base.Type, ensured, check.Definition)
			// One that only follows from the publisher's is not Matched, so a repair never
			// drops it.
			if !implied || names[check.Name] || slices.Contains(ensured, check.Definition) {
				v.addUnless(v.up, stricter(check.Name, "constraint "+pg.Ident(check.Name), "DROP CONSTRAINT "+pg.Ident(check.Name)), implied)
			}
		}
	}
}

// sameFields reports whether each attribute arrives in the right position. Names are not sent,
// so an attribute may have another name on the subscriber, but not the name of another
// attribute.
func sameFields(from, to *catalog.Type) bool {
	return slices.EqualFunc(from.Parts, to.Parts, func(sent, taken catalog.Part) bool {
		return sent.Name == taken.Name || !slices.ContainsFunc(to.Parts, func(p catalog.Part) bool { return p.Name == sent.Name })
	})
}

func isText(t *catalog.Type) bool {
	return t.Kind == catalog.Enum || slices.Contains([]uint32{pgtype.TextOID, pgtype.VarcharOID, pgtype.BPCharOID}, t.OID)
}

// widenings lists built-in types, each of which takes the values of those before it.
var widenings = [][]uint32{
	{pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.NumericOID},
	{pgtype.Int2OID, pgtype.Int4OID, pgtype.Float8OID},
	{pgtype.Float4OID, pgtype.Float8OID, pgtype.NumericOID},
	{pgtype.DateOID, pgtype.TimestampOID},
	{pgtype.JSONBOID, pgtype.JSONOID, pgtype.JSONBOID},
}

// takes reports whether a type with no parts is known to take every value of another.
func takes(to *catalog.Type, copied catalog.Part, from *catalog.Type, written catalog.Part) bool {
	same := to.Name == from.Name || isText(to) && isText(from)
	switch {
	case to.Kind == catalog.Enum:
		return false
	case copied.Typmod < 0:
		return same || isText(to) || slices.ContainsFunc(widenings, func(types []uint32) bool {
			at := slices.Index(types, from.OID)
			return at >= 0 && slices.Contains(types[at:], to.OID)
		})
	case !same:
		return false
	case written.Typmod < 0:
		// Six digits is all that a time has.
		return copied.Typmod == 6 && !isText(to)
	case to.OID == pgtype.NumericOID:
		// The modifier is 4 more than a precision and a scale of 16 bits each.
		scale := func(typmod int32) int32 { return (typmod - 4) & 0xffff }
		whole := func(typmod int32) int32 { return (typmod-4)>>16 - scale(typmod) }
		return scale(copied.Typmod) >= scale(written.Typmod) && whole(copied.Typmod) >= whole(written.Typmod)
	default:
		return copied.Typmod >= written.Typmod
	}
}
