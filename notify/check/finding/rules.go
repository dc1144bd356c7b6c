package finding

import "slices"

// Rule names a kind of finding. Directives and CI configuration hold these
// names, so they never change.
type Rule string

// About is what holds for every finding of a rule. A finding may differ in
// severity, and may have more exact advice.
type About struct {
	Rule       Rule
	Severity   Severity
	Summary    string
	Downstream string
	Fix        string

	// written is the advice as it is defined, for [About.For].
	written struct{ downstream, fix string }
}

// About looks the rule up, and reports whether it exists.
func (r Rule) About() (About, bool) {
	if i := slices.IndexFunc(rules, func(about About) bool { return about.Rule == r }); i >= 0 {
		return rules[i], true
	}
	return About{}, false
}

// Rules lists every rule, in the manual's order.
func Rules() []About { return slices.Clone(rules) }

// rules is written only by the definitions below.
var rules []About

func define(rule Rule, severity Severity, summary, downstream, fix string) Rule {
	about := About{Rule: rule, Severity: severity, Summary: summary}
	about.written.downstream, about.written.fix = downstream, fix
	rules = append(rules, about.For(true, true))
	return rule
}

// How to deploy a change that a purge repairs.
const (
	purging            = "with shapedrop up so that copies are purged.[ For subscribers, add --subscriber and --repair.]"
	purgingAndDropping = "with shapedrop up so that copies are purged.[ For subscribers, add --subscriber, --repair and --allow-drop.]"
)

// The rules. docs/rules.md has an example of each, in this order. Advice in square
// brackets is given only where there may be a native subscriber.
var (
	TableDropped = define("table-dropped", Error, "A table is dropped",
		"No deletes are streamed, so copies keep serving the old rows, even once the name is in use again.",
		"Move readers off the table first, and deploy "+purgingAndDropping)
	TableRenamed = define("table-renamed", Error, "A table gets a new name or schema",
		"Copies under the old name go stale[, and a subscriber stops at the first change under the new one].",
		"Point clients at the new name, and deploy "+purging)
	TableRewritten = define("table-rewritten", Error, "A table's rows are rewritten",
		"A rewrite streams nothing, so copies keep the old values with no error.",
		"Add a column and fill it with UPDATE, which is streamed; or deploy "+purging)
	ColumnAdded = define("column-added", Note, "A column is added",
		"Rows already copied lack the column[, and a subscriber stops until it has it too].",
		"Deploy "+purging)
	ColumnDropped = define("column-dropped", Error, "A column is dropped",
		"Copies keep its old values.[ A subscriber gets NULLs for it, and stops if it is NOT NULL there.]",
		"Move readers off the column first, and deploy "+purgingAndDropping)
	ColumnRenamed = define("column-renamed", Error, "A column is renamed",
		"Copies hold the values under the old name[, and a subscriber stops at the next change].",
		"Add the new column, fill it with UPDATE and drop the old one later; or deploy "+purging)
	ColumnRetyped = define("column-retyped", Error, "A column changes type",
		"Copies read new values as the old type[, and a subscriber stops at the first that does not fit].",
		"Have readers expect the new type, and deploy "+purging)
	ColumnNullability = define("column-nullability", Note, "A column gains or loses NOT NULL",
		"Copies keep the old constraint.[ A subscriber that still has NOT NULL stops at the first NULL.]",
		"Have readers expect NULLs for as long as the column allows them, and deploy "+purging)
	TypeChanged = define("type-changed", Error, "A column's type now reads differently",
		"Stored values read differently with no row written, so copies keep the old spelling.",
		"Add a new label or type, and in a later deploy move rows to it with UPDATE; or deploy "+purging)
	KeyChanged = define("key-changed", Error, "A primary key or replica identity changes",
		"Updates and deletes name rows by the new key, which copies keyed the old way cannot match.",
		"Deploy "+purging)
	TableRelogged = define("table-relogged", Error, "A table comes back from being unlogged",
		"What was written while it was unlogged never reaches a copy.",
		"Deploy "+purging)
	ChildrenChanged = define("children-changed", Error, "A parent gains or loses rows through a partition or child",
		"Copies of the parent get no inserts or deletes for those rows.",
		"For new rows, create the table with PARTITION OF or INHERITS and fill it with INSERT, which is streamed. Otherwise deploy "+purging)
	PublicationChanged = define("publication-changed", Error, "A table leaves a publication, or its filter or column list changes",
		"Copies keep what they had, miss what is written while the table is out, and get no rows that a new filter lets in.",
		"Deploy "+purging+"[ Where one no longer gets the table, drop its copy afterwards, and run shapedrop confirm.]")
	TableMarked = define("table-marked", Note, "A table is marked for another reason, such as shapedrop.notify()",
		"Every target purges its copy of the table.",
		"Nothing, if the purge is meant.")

	NoReplicaIdentity = define("no-replica-identity", Error, "A published table is left without a replica identity",
		"Postgres refuses every UPDATE and DELETE on the table. No purge repairs that.",
		"Add a primary key, or set REPLICA IDENTITY FULL or USING INDEX, in the same migration.")
	ReplicaIdentityNarrower = define("replica-identity-narrower", Warning, "A replaced table or a partition has less of a replica identity than readers expect",
		"Updates and deletes come with fewer old values. A copy that finds its rows by those stops, or loses the change.",
		"Set the replica identity on the new table or partition too: Postgres does not pass it on.")
	ReplicaIdentityIncomparable = define("replica-identity-incomparable", Warning, "A keyless table with REPLICA IDENTITY FULL has a type with no equality",
		"A copy with no key of its own cannot find the row of an update or a delete.[ A subscriber stops there.]",
		"Give the table a primary key, or use a type that has equality, such as jsonb for json.")
	TableUnpublished = define("table-unpublished", Error, "A recreated or swapped table falls out of its publication",
		"Publications follow the old table, not its name, so the new one streams nothing. No purge repairs that.",
		"Add it to the publication in the same migration, with the old one's column list and row filter.[ Then refresh subscriptions.]")
	ChildUnpublished = define("child-unpublished", Error, "A table inherits from a published one, and is not published",
		"A query of the parent returns the child's rows, and copies never get them. No purge repairs that.",
		"Give the child a replica identity, and run ALTER PUBLICATION … ADD TABLE in the same migration.")
	PublicationDropped = define("publication-dropped", Error, "A publication is dropped, or made again",
		"Slots that read it fail or fall silent at any row written while it is missing, and creating it again does not mend them.",
		"Change it with ALTER PUBLICATION instead, or remove its consumers first.")
	TableUnlogged = define("table-unlogged", Error, "A table goes unlogged",
		"Its changes are no longer streamed, so copies go stale again after any purge.",
		"Keep the table logged, or remove its copies first.")
	MissingGrant = define("missing-grant", Warning, "A role that replicates may not read a published table, or use its slot",
		"The stream needs no grant, but an initial copy or a snapshot of the table fails.",
		"Grant the role SELECT on the table, and USAGE on its schema, in the same migration.")
	RowSecurity = define("row-security", Warning, "Row-level security applies to a role that replicates",
		"An initial copy or a snapshot leaves out the hidden rows with no error, while the stream sends their changes.",
		"Give the role a policy of USING (true), or BYPASSRLS.")
	DDLAfterRollback = define("ddl-after-rollback", Warning, "DDL is rolled back to a savepoint, and its transaction runs more",
		"If the catalog is vacuumed in between, no logical slot of the database can get past this transaction.",
		"Test first, as with IF NOT EXISTS, so that nothing is rolled back; or leave the other DDL to a later transaction, or to a later deploy if the tool runs all in one.")
	SubscriberMissingTable = define("subscriber-missing-table", Error, "A subscriber lacks a published table",
		"The subscription stops at the table's first change, for all of its tables, and its slot holds WAL.",
		"Create the table on the subscriber and refresh the subscription, or deploy with --subscriber and --repair.")
	SubscriberMissingColumn = define("subscriber-missing-column", Error, "A subscriber lacks a published column",
		"The subscription stops at the table's next change, for all of its tables, and its slot holds WAL.",
		"Add the column on the subscriber first, or deploy with --subscriber and --repair.")
	SubscriberMissingLabel = define("subscriber-missing-label", Error, "A subscriber's enum lacks a label",
		"The subscription stops at the first row that holds the label, for all of its tables, and its slot holds WAL.",
		"Add the label on the subscriber first, or deploy with --subscriber and --repair.")
	SubscriberConstraint = define("subscriber-constraint", Error, "A subscriber keeps a constraint that the publisher would not have",
		"The subscription stops at the first row that breaks it, for all of its tables, and its slot holds WAL.",
		"Drop the constraint on the subscriber first.")
	SubscriberObstacle = define("subscriber-obstacle", Error, "Something else would keep a change from reaching a subscriber",
		"The subscription stops at such a change, or the copy goes wrong with no error.",
		"Change the subscriber to match, before the deploy.")
	ShapedropDropped = define("shapedrop-dropped", Error, "shapedrop's own schema or publication is dropped",
		"The markers and the record of owed purges go with it, or no longer reach the stream.",
		"Leave the schema and the publication named shapedrop alone. To remove them, run shapedrop uninstall.")

	CreateTableAs = define("create-table-as", Note, "CREATE TABLE AS or SELECT INTO",
		"If the table is published, its rows are streamed before any reader knows of it, and it has no key.[ Run on a subscriber too, the statement doubles them.]",
		"Create the table with a primary key, then fill it with INSERT … SELECT.")
	VolatileDefault = define("volatile-default", Warning, "A column is added with a default that differs each time",
		"Existing rows get values that are not streamed[, and a subscriber that adds the column computes other ones].",
		"Add the column without a default, set the default, then fill existing rows with UPDATE.")
	IndexConcurrently = define("index-concurrently", Note, "An index is built or dropped CONCURRENTLY",
		"It cannot share a transaction with a marker, and a failure leaves an invalid index.[ Subscribers do not get the change.]",
		"Keep it in a file of its own[, and run it on subscribers that need it].")
	DetachConcurrently = define("detach-concurrently", Note, "DETACH PARTITION CONCURRENTLY",
		"It commits in two steps, so the parent loses the rows before a marker exists, and a failure leaves it half done.",
		"Detach without CONCURRENTLY where the lock is bearable. After a failure, run DETACH PARTITION … FINALIZE.")
	MaintenanceCommand = define("maintenance-command", Note, "VACUUM, ANALYZE, CLUSTER, REINDEX, CHECKPOINT or REFRESH MATERIALIZED VIEW",
		"It acts on this server alone, and slots must read past all the WAL that it writes.",
		"Run maintenance outside migrations, on each server that needs it.")
	DatabaseCommand = define("database-command", Warning, "A command on a database, a tablespace or a subscription",
		"It is not replicated. check did not run it, so its effects are not in this report.",
		"Move it to the scripts that provision each server.")
	AlterSystem = define("alter-system", Warning, "ALTER SYSTEM",
		"It changes this server alone, and can turn logical replication off. check did not run it.",
		"Move it to the server's configuration.")
	OutsideTransaction = define("outside-transaction", Warning, "A breaking change commits apart from its marker",
		"If the run is killed between the two, copies stay wrong until the next shapedrop run finds the change.",
		"Move the statement to a file with no NO TRANSACTION and no COMMIT.")
	ChildColumnsDiffer = define("child-columns-differ", Warning, "A published child's columns differ from its parent's",
		"Its rows are streamed in its own layout, which a consumer that routes them by the parent misreads.",
		"Give it the parent's columns in the parent's order, or publish partitions with publish_via_partition_root.")

	CouldNotAnalyse = define("could-not-analyse", Error, "check could not run a migration",
		"Unknown: what did not run was not checked.",
		"Create what the migrations take for granted in a --setup file, or start from a dump with --baseline.")
	MigrationFailed = define("migration-failed", Error, "A pending migration fails",
		"The deploy stops here, and what follows was not checked.",
		"Mend the statement. If it needs an extension or rows that only the real database has, supply them with --setup or --baseline.")
	NotNullWithoutDefault = define("not-null-without-default", Error, "A NOT NULL column with no default is added to a table that has rows",
		"Postgres refuses that unless the table is empty, as the scratch database's is, so the deploy stops here.",
		"Give the column a DEFAULT; or add it without NOT NULL, fill it with UPDATE, and then SET NOT NULL.")
	MigrationEdited = define("migration-edited", Error, "An old migration is edited or deleted",
		"Databases that ran it never see the change, so they differ from those built afresh.",
		"Restore the file, and make the change in a new migration.")
	OutOfOrder = define("out-of-order", Warning, "A pending migration is numbered below an older one",
		"Databases apply the two in different orders, or the tool refuses or skips it.",
		"Rename it, with a version above the newest.")
	VariableWithheld = define("variable-withheld", Error, "A pending migration reads a variable that check did not pass on",
		"check ran it with the variable unset, so the real run may do something else.",
		"Pass a harmless value with --var NAME=VALUE.")
	SchemaDrift = define("schema-drift", Note, "The database replicates tables or columns that the migrations do not create",
		"check cannot see what pending migrations do to them.",
		"Start from a dump of the database with --baseline.")
	ElectricUnconfirmable = define("electric-unconfirmable", Warning, "A change could not be confirmed on Electric",
		"The deploy migrates and then exits 3, and Electric may go on serving the old rows.",
		"Remove the cause before the deploy.")
	AllowInvalid = define("allow-invalid", Error, "A shapedrop:allow directive is malformed",
		"None: the directive accepts nothing.",
		"Write it as: -- shapedrop:allow RULE reason")
	AllowUnused = define("allow-unused", Warning, "A shapedrop:allow directive matches no finding",
		"None now, but it would hide a finding that comes later.",
		"Remove it, or move it above the statement that it is for.")
)
