package sequences

import (
	"fmt"
	"slices"
	"strings"
)

type kind int

const (
	builtin kind = iota
	enum
	domain
	composite
	array
	enumRange
)

// A dataType knows its DDL, and values that are valid for it as it now stands.
type dataType struct {
	kind kind
	name string
	// samples are a built-in type's literals, or an enum's labels.
	samples []string
	// uncommitted are new labels, which Postgres lets nobody use before the commit.
	uncommitted []string
	// distinct, if set, turns a row's id (the %s) into a value that no other row has.
	distinct   string
	noEquality bool
	// base is what a domain, an array or a range is made of.
	base   *dataType
	fields []*column
	// A domain with a limit has a CHECK that allows only that many of base's values.
	limit      int
	hasDefault bool
}

// builtins favour values whose text depends on a setting, and values that only
// the wider of two related types can hold. Nothing changes them.
var builtins = []*dataType{
	{name: "int", samples: []string{"0", "7", "-40", "2147483647"}, distinct: "%s * 3"},
	{name: "bigint", samples: []string{"1", "-9", "9223372036854775807"}, distinct: "%s * 5000000000"},
	{name: "text", samples: []string{"a", "B", "", `it's "é", \ (ü)`, "NULL"}, distinct: "translate(md5(%s::text), 'ace1', 'AÇE_')"},
	{name: "varchar(8)", samples: []string{"x", "Eight ch"}},
	{name: "varchar(40)", samples: []string{"y ", "more than eight characters"}},
	{name: "char(4)", samples: []string{"ab", "abcd"}},
	{name: "boolean", samples: []string{"t", "f"}},
	{name: "numeric", samples: []string{"1.0", "1.00", "NaN", "-1e-20", "12345678901234567890.5"}, distinct: "%s * 1.50"},
	{name: "numeric(9,2)", samples: []string{"0", "19.99", "-1234567.5"}},
	{name: "numeric(14,4)", samples: []string{"0.0001", "1234567890.1234"}},
	{name: "real", samples: []string{"0.1", "1.2345678", "-0", "Infinity"}},
	{name: "float8", samples: []string{"0.30000000000000004", "1e-300", "NaN", "-0"}, distinct: "%s / 7::float8"},
	{name: "date", samples: []string{"2025-01-02", "0044-03-15 BC", "infinity"}, distinct: "date '2024-12-25' + %s::int"},
	{name: "time", samples: []string{"00:00", "23:59:59.999999"}},
	{name: "timetz", samples: []string{"12:00+05:30", "01:02:03-08"}},
	{name: "timestamp", samples: []string{"2025-01-02 12:00", "2025-03-30 02:30:00.5", "-infinity"}},
	{name: "timestamptz", samples: []string{"2025-01-02 23:30+00", "2025-10-26 00:30:00.654321+00", "1890-01-01 00:00+00"},
		distinct: "to_timestamp(1761400000 + %s * 1800)"},
	{name: "timestamptz(0)", samples: []string{"2025-07-01 12:00:01+02", "infinity"}},
	{name: "interval", samples: []string{"1 day", "24 hours", "-1 year +2 days -00:00:03.5"}},
	{name: "bytea", samples: []string{`\x`, `\x00ff5c27`, "abc"}, distinct: "decode(md5(%s::text), 'hex')"},
	{name: "uuid", samples: []string{"00000000-0000-0000-0000-000000000000", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"},
		distinct: "md5(%s::text)::uuid"},
	{name: "jsonb", samples: []string{`{"b": 1.0, "a": [null]}`, "null", `"é"`}},
	{name: "json", samples: []string{`{"b":1,  "a":2, "a":3}`, "[]"}, noEquality: true},
	{name: "point", samples: []string{"(0.1,0.30000000000000004)", "(1,2)"}, noEquality: true},
	{name: "tstzrange", samples: []string{"[2025-01-02 00:00+00,2025-07-01 00:00+00)", "empty"}},
	{name: "nummultirange", samples: []string{"{[1.0,2.50),[7,)}", "{}"}},
}

func builtinNamed(name string) *dataType {
	return builtins[slices.IndexFunc(builtins, func(y *dataType) bool { return y.name == name })]
}

func literal(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

func (y *dataType) String() string {
	if y.kind == array {
		return y.base.String() + "[]"
	}
	return y.name
}

// values returns SQL expressions that between them use every label and field, at any depth.
func (y *dataType) values() []string {
	var values []string
	switch y.kind {
	case builtin, enum:
		values = each(y.samples, literal)
	case domain:
		values = limited(y.base.values(), y.limit)
	case array:
		values = append(each(y.base.values(), func(v string) string { return "ARRAY[" + v + ", NULL]" }), "'{}'")
	case enumRange:
		values = append(each(y.base.samples, func(label string) string { return `'["` + label + `",)'` }), "'empty'")
	case composite:
		fields := each(y.fields, func(f *column) []string { return f.typ.values() })
		for i := range longest(fields) {
			values = append(values, "ROW("+commas(fields, func(f []string) string { return f[i%len(f)] })+")")
		}
	}
	return each(values, func(v string) string { return v + "::" + y.String() })
}

// holds reports whether y, or a type at any depth inside it, passes the test.
func (y *dataType) holds(test func(*dataType) bool) bool {
	return test(y) || y.base != nil && y.base.holds(test) ||
		slices.ContainsFunc(y.fields, func(f *column) bool { return f.typ.holds(test) })
}

func (y *dataType) hasEquality() bool {
	return !y.holds(func(inner *dataType) bool { return inner.noEquality })
}

func (y *dataType) create() string {
	switch y.kind {
	case enum:
		return fmt.Sprintf("CREATE TYPE %s AS ENUM (%s);\n", y, commas(y.samples, literal))
	case composite:
		return fmt.Sprintf("CREATE TYPE %s AS (%s);\n", y, commas(y.fields, (*column).definition))
	case enumRange:
		return fmt.Sprintf("CREATE TYPE %s AS RANGE (subtype = %s);\n", y, y.base)
	default:
		sql := fmt.Sprintf("CREATE DOMAIN %s AS %s", y, y.base)
		if y.hasDefault {
			sql += " DEFAULT " + y.base.values()[0]
		}
		if y.limit > 0 {
			sql += " CONSTRAINT allowed " + check("VALUE", y.base, y.limit)
		}
		return sql + ";\n"
	}
}

func check(subject string, y *dataType, limit int) string {
	return fmt.Sprintf("CHECK (%s IN (%s))", subject, strings.Join(limited(y.values(), limit), ", "))
}

// limited returns the first limit values, or all of them for a limit of 0.
func limited(values []string, limit int) []string {
	if limit == 0 {
		return values
	}
	return values[:limit]
}
