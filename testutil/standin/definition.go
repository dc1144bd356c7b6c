package standin

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// request is a shape as a client or a subquery spells it.
type request struct {
	table, columns, where    string
	changesOnly, fullReplica bool
	// inner lets columns leave out the primary key.
	inner bool
}

var placeholder = regexp.MustCompile(`\$\d+`)

func parseRequest(query url.Values) request {
	return request{
		table: query.Get("table"), columns: query.Get("columns"),
		changesOnly: query.Get("log") == "changes_only", fullReplica: query.Get("replica") == "full",
		where: placeholder.ReplaceAllStringFunc(query.Get("where"), func(number string) string {
			return literal(query.Get("params[" + number[1:] + "]"))
		}),
	}
}

// definition is a request resolved through the inspector.
type definition struct {
	name  name
	table *table
	// listed is nil if the request named no columns.
	listed, columns []string
	// filter is where, with a hole for each of subqueries.
	where, filter            string
	subqueries               []subquery
	changesOnly, fullReplica bool
}

// identity holds the table's OID, so after a drop and recreate the same request
// means another shape, but only once the inspector has forgotten the old table.
func (d definition) identity() string {
	return fmt.Sprintf("%d %q %q %q %q %q %t %t",
		d.table.oid, d.name.quoted(), d.table.key(), d.where, d.listed, d.columns, d.changesOnly, d.fullReplica)
}

func (d definition) generated() []string {
	return slices.DeleteFunc(slices.Clone(d.columns), func(column string) bool { return !d.table.column(column).Generated })
}

// resolve leaves the table in the inspector's cache even if the rest is invalid.
func (e *Electric) resolve(ctx context.Context, r request) (definition, error) {
	d := definition{where: r.where, changesOnly: r.changesOnly, fullReplica: r.fullReplica}
	parts := identifiers(r.table, '.')
	if len(parts) == 1 {
		parts = []string{"public", parts[0]}
	}
	if len(parts) != 2 || parts[1] == "" {
		return d, invalidError{"table", "can't be blank"}
	}
	d.name = name{parts[0], parts[1]}
	var err error
	if d.table, err = e.inspector.byName(ctx, d.name); errors.Is(err, errNoTable) {
		return d, invalidError{"table", "Table " + d.name.quoted() + " does not exist. If the name has capitals, quote it."}
	} else if err != nil {
		return d, err
	}
	if err := e.selectColumns(&d, r); err != nil {
		return d, err
	}
	if err := e.splitSubqueries(ctx, &d); err != nil {
		return d, err
	}
	if _, err = e.admits(ctx, d, nil, row{}); sqlState(err) != "" {
		return d, invalidError{"where", err.Error()}
	}
	return d, err
}

func (e *Electric) selectColumns(d *definition, r request) error {
	refuse := func(reason string, columns []string) error {
		return invalidError{"columns", reason + ": " + strings.Join(columns, ", ")}
	}
	d.columns = d.table.names()
	if r.columns != "" {
		d.listed = slices.Sorted(slices.Values(identifiers(r.columns, ',')))
		missing := without(d.table.key(), d.listed)
		if len(missing) > 0 && !r.inner {
			return refuse("The list of columns must include all primary key columns, missing", missing)
		}
		if unknown := without(d.listed, d.columns); len(unknown) > 0 {
			return refuse("The following columns are not found on the table", unknown)
		}
		d.columns = slices.Concat(d.listed, missing)
	}
	slices.Sort(d.columns)
	if generated := d.generated(); len(generated) > 0 && e.postgres < 18 {
		return refuse("A shape cannot have generated columns", generated)
	}
	return nil
}

func without(all, some []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(one string) bool { return slices.Contains(some, one) })
}

// admits has Postgres evaluate the filter on a row, where Electric has its own
// evaluator. It touches no table. A nil row is in no shape.
func (e *Electric) admits(ctx context.Context, d definition, views []*view, values row) (admitted bool, err error) {
	if values == nil || d.where == "" || d.where == "false" {
		return values != nil && d.where == "", nil
	}
	var fields []string
	var args []any
	for _, c := range d.table.columns {
		if strings.Contains(strings.ToLower(d.filter), strings.ToLower(c.Name)) {
			args = append(args, values[c.Name])
			fields = append(fields, fmt.Sprintf("$%d::text::%s AS %s", len(args), c.SQLType, pgx.Identifier{c.Name}.Sanitize()))
		}
	}
	err = e.pool.QueryRow(ctx,
		"SELECT "+d.sql(views)+" IS TRUE FROM (SELECT "+strings.Join(fields, ", ")+") AS row", args...).Scan(&admitted)
	return admitted, err
}
