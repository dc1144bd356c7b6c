package check

import (
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/internal/scratchdb"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

// recognise applies the rules that go by a statement's words, since what they
// are about leaves no trace in the catalog. Their messages quote only keywords.
func recognise(s sqltext.Statement) (finding.Finding, bool) {
	switch {
	case s.Starts("alter system"):
		return newFinding(finding.AlterSystem, "ALTER SYSTEM changes the server's configuration"), true
	case scratchdb.IsServerCommand(s):
		return newFinding(finding.DatabaseCommand, "%s acts beyond the tables of this database", command(s)), true
	case s.Starts("create table") && s.Has("as") && !s.Has("with no data"):
		return newFinding(finding.CreateTableAs, "CREATE TABLE AS creates a table and fills it in one step"), true
	case selectsInto(s) && !s.Has("into temp|temporary|unlogged", "into local|global temp|temporary"):
		return newFinding(finding.CreateTableAs, "SELECT INTO creates a table and fills it in one step"), true
	case s.Starts("create|drop index concurrently", "create unique index concurrently"):
		return newFinding(finding.IndexConcurrently, "%s INDEX CONCURRENTLY runs outside any transaction", keyword(s, 0)), true
	case s.Starts("alter table") && s.After("detach partition").Has("concurrently"):
		return newFinding(finding.DetachConcurrently, "DETACH PARTITION CONCURRENTLY runs outside any transaction"), true
	case s.Starts("vacuum|analyze|analyse|cluster|reindex|checkpoint", "refresh materialized view"):
		return newFinding(finding.MaintenanceCommand, "%s is maintenance, which is not replicated", keyword(s, 0)), true
	}
	return finding.Finding{}, false
}

func selectsInto(s sqltext.Statement) bool {
	return s.Starts("select|with") && s.Has("into") && !s.Has("insert|merge into")
}

func command(s sqltext.Statement) string {
	if s.Starts("create|alter|drop") {
		return keyword(s, 0) + " " + keyword(s, 1)
	}
	return keyword(s, 0) + " ON " + keyword(s, s.Index("on")+1)
}

func keyword(s sqltext.Statement, i int) string { return strings.ToUpper(s.Tokens[i].Text) }

// runsCode reports whether the statement may call a function, which could do anything.
func runsCode(s sqltext.Statement) bool {
	return s.Starts("do|call|select|with|execute|values|explain|(", "create|alter|drop extension")
}

// callsCode reports whether calling a function is what the statement is for.
func callsCode(s sqltext.Statement) bool {
	return s.Starts("do|call") || s.Starts("select") && s.Has("(")
}

// mayMark reports whether a statement could cause a marker. A wrong
// "no" can put a finding on the wrong line, but never loses one.
func mayMark(s sqltext.Statement) bool {
	if s.Starts("create") {
		return runsCode(s) || s.Starts("create publication") || s.Has("partition of", "inherits")
	}
	// Generated schemas and dumps have thousands of these, one statement at a time.
	if s.Starts("alter") && len(s.Clauses()) == 1 && s.Has("foreign key", "owner to", "row level security") {
		return false
	}
	return runsCode(s) || s.Starts("alter|drop|truncate|vacuum|cluster|rollback|abort")
}

// mayCauseHazard is mayMark for hazards. Until something is published, few
// statements can cause one.
func mayCauseHazard(s sqltext.Statement, published bool) bool {
	if published {
		return mayMark(s) || s.Starts("create table|schema", "create unlogged table")
	}
	return mayMark(s) && (runsCode(s) || s.Has("publication|owned") || s.Mentions("shapedrop"))
}

// mayChangeRights reports whether a statement that mayCauseHazard passes over could
// change what a role can read.
func mayChangeRights(s sqltext.Statement) bool {
	return s.Starts("grant|revoke|reassign", "create policy|role|user|group", "alter table|schema")
}

// addedColumn returns the definition of a column in ALTER TABLE … ADD COLUMN,
// from after its name, or nil if the statement has none for it.
func addedColumn(s sqltext.Statement, name string) sqltext.Tokens {
	if !s.Starts("alter table") {
		return nil
	}
	for _, clause := range s.Clauses() {
		if column := clause.After("add").Skip("column").Skip("if not exists"); column.Name() == name {
			return column[1:]
		}
	}
	return nil
}

// defaultCalls returns the functions that a column's default calls, with the
// ones that special syntax stands for.
func defaultCalls(definition sqltext.Tokens) []string {
	if definition.Starts("serial|bigserial|smallserial|serial2|serial4|serial8") || definition.Has("as identity") {
		return []string{"nextval"}
	}
	expression := definition.After("default")
	if end := expression.Index("check|constraint|references|unique|primary|generated"); end >= 0 {
		expression = expression[:end]
	}
	var calls []string
	for i := range expression {
		switch rest := expression[i:]; {
		case rest.Starts("current_timestamp|current_date|current_time|localtimestamp|localtime"):
			calls = append(calls, "now")
		case rest.Name() != "" && rest[1:].Starts("(") && (i == 0 || !expression[i-1:].Starts(":|as")):
			calls = append(calls, rest.Name())
		}
	}
	return slices.Compact(calls)
}
