package sequences

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"
)

type outcome string

const (
	repaired    outcome = "repaired (exit 0)"
	refused     outcome = "refused (exit 1)"
	unconfirmed outcome = "left unconfirmed (exit 3)"
	// invalid is the generator's fault, and says nothing about shapedrop.
	invalid outcome = "invalid: Postgres rejects the generated SQL"

	falselyConfirmed outcome = "FALSELY CONFIRMED"
	leftBroken       outcome = "LEFT BROKEN"
)

type verdict struct {
	outcome outcome
	// cause is what shapedrop said, or what was found wrong.
	cause string
	// help is what an unconfirmed subscription needed in order to go on.
	help string
}

func (v verdict) violation() bool { return v.outcome == falselyConfirmed || v.outcome == leftBroken }

// A tool runs "up" or "confirm" with --repair and --allow-drop.
type tool func(command string) (exit int, output string)

// judge plays a sequence, and holds the result to the property in the package's comment.
func (p *pair) judge(s sequence, run tool) verdict {
	require.NoError(p.t, p.equal(), "the set-up itself does not replicate")
	exit, output := run("up")
	committed := p.committed()
	switch {
	case exit == 0 && committed == len(s.migrations):
		return p.mustBeRight(s.stages[committed], verdict{outcome: repaired}, falselyConfirmed)
	case exit == 3 && committed == len(s.migrations):
		return p.mustGoOn(s.stages[committed], run, verdict{outcome: unconfirmed, cause: output})
	case exit == 1 && committed < len(s.migrations):
		if err := p.rehearse(s.migrations[committed]); err != nil {
			return verdict{outcome: invalid, cause: err.Error()}
		}
		if committed == 0 {
			return p.mustBeRight(s.stages[0], verdict{outcome: refused, cause: output}, leftBroken)
		}
		// Exit 1 hides whether the migrations before the refused one were confirmed.
		return p.mustGoOn(s.stages[committed], run, verdict{outcome: refused, cause: output})
	default:
		return verdict{outcome: leftBroken, cause: fmt.Sprintf("exit %d with %d of %d migrations committed", exit, committed, len(s.migrations))}
	}
}

func (p *pair) committed() int {
	if p.source.Value("SELECT to_regclass('public.goose_db_version')") == "" {
		return 0
	}
	return len(p.source.Rows("SELECT FROM public.goose_db_version WHERE version_id > 0"))
}

// rehearse finds out whether Postgres accepts m, and rolls it back. It also fails
// for most migrations that have in fact committed.
func (p *pair) rehearse(m migration) error {
	tx, err := p.migrator.Pool.Begin(p.t.Context())
	require.NoError(p.t, err)
	defer tx.Rollback(p.t.Context())
	_, err = tx.Exec(p.t.Context(), m.sql)
	return err
}

func (p *pair) equal() error {
	if err := p.catchUp(true); err != nil {
		return err
	}
	return p.compare()
}

// mustBeRight returns v if the copies are equal, both now and after writes to every table.
func (p *pair) mustBeRight(now stage, v verdict, otherwise outcome) verdict {
	if err := p.equal(); err != nil {
		return verdict{outcome: otherwise, cause: "at once, " + err.Error()}
	}
	p.story.WriteString("=== writes\n" + now.writes)
	_, err := p.migrator.Pool.Exec(p.t.Context(), now.writes)
	if lacksIdentity(err) {
		return verdict{outcome: otherwise, cause: "the publisher refuses writes: " + err.Error()}
	} else if err != nil {
		return verdict{outcome: invalid, cause: err.Error()}
	}
	if err := p.equal(); err != nil {
		return verdict{outcome: otherwise, cause: "after writes, " + err.Error()}
	}
	return v
}

// lacksIdentity reports whether Postgres refused to update a published table that
// has no replica identity, or one that does not cover its row filter.
func lacksIdentity(err error) bool {
	rejection, ok := errors.AsType[*pgconn.PgError](err)
	return ok && rejection.Routine == "CheckCmdReplicaIdentity"
}

// mustGoOn returns v if the sentinel table still replicates, with no more help than
// docs/subscribers.md prescribes. It writes to no other table, unless a confirm
// exits 0: that is a confirmation like any other.
func (p *pair) mustGoOn(now stage, run tool, v verdict) verdict {
	if p.copy.Value("SELECT subenabled FROM pg_subscription WHERE subname = $1", p.subscription) != "t" {
		return verdict{outcome: leftBroken, cause: "the subscription is disabled or gone"}
	}
	stuck := p.catchUp(false)
	if stuck != nil {
		v.help = "confirm --repair"
	}
	exit, _ := run("confirm")
	if exit != 0 && p.catchUp(false) != nil {
		v.help = "dropping the copies, then confirm --repair"
		p.dropCopies(now)
		exit, _ = run("confirm")
	}
	if exit == 0 {
		return p.mustBeRight(now, v, falselyConfirmed)
	}
	if err := p.catchUp(false); err != nil {
		return verdict{outcome: leftBroken, cause: "nothing helps: " + cmp.Or(stuck, err).Error()}
	}
	return v
}

// dropCopies is the documented last resort. It also gives the subscriber the
// publisher's types, as an operator would who was told of one that differs.
func (p *pair) dropCopies(now stage) {
	// A table cannot be dropped while its initial copy is unfinished.
	drops := p.copy.Rows(`
		SELECT format('DROP TABLE IF EXISTS %s CASCADE;', oid::regclass) FROM pg_class
		WHERE oid >= 16384 AND relkind IN ('r', 'p') AND relname NOT IN ('sentinel', 'goose_db_version')
		  AND relnamespace::regnamespace::text !~ '^(shapedrop|pg_temp)'
		  AND NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srsubstate <> 'r'
		                  AND pg_class.oid IN (srrelid, pg_partition_root(srrelid)))
		UNION ALL
		SELECT format('DROP TYPE IF EXISTS %s CASCADE;', oid::regtype) FROM pg_type
		WHERE typnamespace = 'public'::regnamespace AND typname ~ '^(enum|domain|composite|range)\d+$'`)
	p.story.WriteString("=== the subscriber's tables are dropped, and its types made anew\n")
	p.operator.Exec(script(drops, func(sql string) string { return sql }) + now.types)
}
