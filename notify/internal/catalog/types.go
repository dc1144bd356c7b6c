package catalog

import (
	"slices"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// Kind is pg_type.typtype, with arrays told apart from other base types.
type Kind string

// The kinds of type that hold other types, or labels.
const (
	Array     Kind = "a"
	Composite Kind = "c"
	Domain    Kind = "d"
	Enum      Kind = "e"
)

// Type is a type that a column holds at any depth, or that a user has defined.
type Type struct {
	OID    uint32 `json:"oid"`
	Schema string `json:"schema"`
	// Name is schema-qualified SQL.
	Name string `json:"name"`
	Kind Kind   `json:"kind"`
	// Parts are a composite's fields, or the one type that an array, a domain, a
	// range or a multirange is made of.
	Parts  []Part  `json:"parts"`
	Labels []Label `json:"labels"`
	// NotNull and Checks are a domain's constraints.
	NotNull bool         `json:"not_null"`
	Checks  []Constraint `json:"checks"`
	// Standalone means that it belongs to no table and to no extension.
	Standalone bool `json:"standalone"`
	// Indexable means that a base type has a default B-tree or hash operator class.
	Indexable bool `json:"indexable"`
}

// Part is the use of a type, by a column or by another type.
type Part struct {
	Name string `json:"name"`
	// Type is schema-qualified SQL. TypeOID and Typmod are as the stream has it.
	Type    string `json:"type"`
	TypeOID uint32 `json:"type_oid"`
	Typmod  int32  `json:"typmod"`
}

// Definition returns the SQL that declares a column or a field.
func (p Part) Definition() string { return pg.Ident(p.Name) + " " + p.Type }

// Label is one value of an enum. Its OID survives a rename.
type Label struct {
	OID  uint32 `json:"oid"`
	Name string `json:"name"`
}

// BuiltIn reports whether a type's OID means the same on every server.
func BuiltIn(oid uint32) bool { return oid < 16384 }

// Type returns the type with that OID, or nil.
func (c *Catalog) Type(oid uint32) *Type { return c.typeByOID[oid] }

// TypeNamed returns the type of that name, or nil.
func (c *Catalog) TypeNamed(name string) *Type { return c.typeByName[name] }

// Unwrap returns what lies under the domains of a part, and those domains.
func (c *Catalog) Unwrap(part Part) (base Part, domains []*Type) {
	for t := c.Type(part.TypeOID); t != nil && t.Kind == Domain; t = c.Type(part.TypeOID) {
		part, domains = t.Parts[0], append(domains, t)
	}
	return part, domains
}

// Find returns the first type that matches, at any depth of a type, or nil.
func (c *Catalog) Find(oid uint32, match func(*Type) bool) *Type {
	t := c.Type(oid)
	if t == nil || match(t) {
		return t
	}
	for _, part := range t.Parts {
		if found := c.Find(part.TypeOID, match); found != nil {
			return found
		}
	}
	return nil
}

// HasLabel reports whether an enum has a label of that name.
func (t *Type) HasLabel(name string) bool {
	return slices.ContainsFunc(t.Labels, func(l Label) bool { return l.Name == name })
}
