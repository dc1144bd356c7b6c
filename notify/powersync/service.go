package powersync

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/mend"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// service is PowerSync at one moment.
type service struct {
	// active is the stream that serves clients. deploying, which may be nil, will replace it.
	active, deploying *stream
	// slots holds every logical slot of the database, and whether it is being read.
	slots map[string]bool
}

// A stream is one slot, with all that PowerSync has copied for it.
type stream struct {
	// label is the slot's name, made fit to print.
	slot, label string
	// exists says that this database has the slot, and read that it is being read.
	exists, read bool
	// position is its last_lsn, once its first snapshot is consistent. Until then it is 0.
	position pg.LSN
	// fatal says what has stopped it. remarks are its other errors.
	fatal   string
	remarks []notify.Problem
	// tables is nil if its sync rules could not be listed.
	tables []pattern
}

var errSwitching = errors.New("it is switching from one slot to another")

// look returns mend.Unfit for a service that can give no evidence about this database.
func (t *Target) look(ctx context.Context) (s service, err error) {
	// The answers are not of one instant, and do not add up if a stream took over in between.
	for range 3 {
		if s, err = t.lookOnce(ctx); err == nil && (s.active.exists || s.deploying != nil && s.deploying.exists) {
			return s, nil
		} else if err != nil && !errors.Is(err, errSwitching) {
			break
		}
	}
	if err == nil {
		err = mend.Unfit("it reads slot "+s.active.label+", which this database does not have",
			"name the PowerSync that replicates this database or, if the slot was dropped, wait for it to make another")
	}
	return service{}, err
}

func (t *Target) lookOnce(ctx context.Context) (s service, err error) {
	var status diagnostics
	if err := t.api.call(ctx, http.MethodPost, diagnosticsPath, &status); err != nil {
		return s, err
	}
	for _, source := range status.Connections {
		if i := slices.IndexFunc(source.Errors, report.fatal); i >= 0 && source.Connected {
			return s, mend.Unfit("it cannot replicate its database: "+t.api.Redact(source.Errors[i].Message), "mend that")
		} else if i >= 0 {
			return s, errors.New("it cannot reach its database: " + t.api.Redact(source.Errors[i].Message))
		}
	}
	switch {
	case status.Active == nil && status.Connections == nil:
		return s, odd(diagnosticsPath)
	case status.Active == nil && status.Deploying == nil:
		return s, mend.Unfit("it has no sync rules", "deploy them")
	case status.Active == nil:
		return s, errors.New("it has not finished its first sync")
	}

	var rules struct{ Current, Next *syncRules }
	if err := t.api.call(ctx, http.MethodGet, rulesPath, &rules); errors.Is(err, errUnlisted) {
		rules.Current, rules.Next = status.Active.anyTable(), status.Deploying.anyTable()
	} else if err != nil {
		return s, err
	} else if rules.Current == nil {
		return s, odd(rulesPath)
	}
	if s.slots, err = t.readSlots(ctx); err != nil {
		return s, err
	}
	if s.active, err = t.stream(status.Active, rules.Current, s.slots); err == nil {
		s.deploying, err = t.stream(status.Deploying, rules.Next, s.slots)
	}
	return s, err
}

func (t *Target) readSlots(ctx context.Context) (map[string]bool, error) {
	slots := map[string]bool{}
	err := pg.Promptly(ctx, t.mender.Pool, func(ctx context.Context) error {
		rows, _ := t.mender.Pool.Query(ctx,
			`SELECT slot_name::text, active FROM pg_catalog.pg_replication_slots WHERE database = pg_catalog.current_database()`)
		var name string
		var active bool
		_, err := pgx.ForEachRow(rows, []any{&name, &active}, func() error {
			slots[name] = active
			return nil
		})
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("list the slots: %w", err)
	}
	return slots, nil
}

// stream puts together what the two replies say of one stream. It returns nil if neither has it.
func (t *Target) stream(status *streamStatus, rules *syncRules, slots map[string]bool) (*stream, error) {
	if status == nil && rules == nil {
		return nil, nil
	} else if status == nil || rules == nil {
		return nil, errSwitching
	}
	s := &stream{slot: rules.Slot, label: t.api.Redact(rules.Slot), tables: rules.Tables}
	s.read, s.exists = slots[s.slot]
	var ofTables []report
	for _, connection := range status.Connections {
		switch {
		case connection.Slot == "" || s.slot == "" || connection.Done == nil:
			return nil, odd(diagnosticsPath)
		case connection.Slot != s.slot:
			return nil, errSwitching
		// The position is in the source's own notation, and another source need not be Postgres.
		case *connection.Done && s.exists && s.position.Scan(connection.LastLSN) != nil:
			return nil, odd(diagnosticsPath)
		}
		for _, table := range connection.Tables {
			ofTables = append(ofTables, table.Errors...)
		}
	}
	// A table's error, such as that it is not published, does not stop the others.
	for _, e := range status.Errors {
		if message := t.api.Redact(e.Message); e.fatal() && !slices.Contains(ofTables, e) {
			s.fatal = "its replication on slot " + s.label + " has failed: " + message
		} else {
			s.remarks = append(s.remarks, notify.Problem{What: "it reports: " + message, Fix: "mend that, or its sync rules", Severity: notify.Warning})
		}
	}
	if len(status.Connections) == 0 && s.fatal == "" {
		return nil, odd(diagnosticsPath)
	}
	return s, nil
}

func (s service) ownSlots() (slots []string) {
	for _, each := range []*stream{s.active, s.deploying} {
		if each != nil {
			slots = append(slots, each.slot)
		}
	}
	return slots
}

// syncs reports whether either stream's sync rules may select from a table. Rules that
// are deployed later start from a snapshot of their own.
func (s service) syncs(name pg.Name) bool {
	match := func(pattern, name string) bool {
		prefix, wild := strings.CutSuffix(pattern, "%")
		return pattern == "" || name == pattern || wild && strings.HasPrefix(name, prefix)
	}
	return slices.ContainsFunc([]*stream{s.active, s.deploying}, func(each *stream) bool {
		return each != nil && (each.tables == nil || slices.ContainsFunc(each.tables, func(p pattern) bool {
			return match(p.Schema, name.Schema) && match(p.Table, name.Table)
		}))
	})
}

// failure returns nil unless there is such a stream, and it has failed.
func (s *stream) failure() *notify.Problem {
	if s == nil || s.fatal == "" {
		return nil
	}
	return &notify.Problem{What: s.fatal, Fix: "mend that, and PowerSync will try again by itself"}
}

// trouble returns what keeps the active stream from giving evidence, or nil. The API answers
// from storage, so it looks well for some minutes after the replication worker has stopped.
func (s *stream) trouble() *notify.Problem {
	switch {
	case s.fatal != "":
		return s.failure()
	case !s.read:
		return &notify.Problem{What: "nothing is reading its slot, " + s.label, Fix: "start its replication worker"}
	case s.position == 0:
		return &notify.Problem{What: "its copy on slot " + s.label + " is not consistent yet", Fix: "wait for it"}
	}
	return nil
}

// confirms returns that result, unless the stream is in trouble.
func (s *stream) confirms(evidence, note string) notify.Result {
	if trouble := s.trouble(); trouble != nil {
		return troubled(trouble)
	}
	return notify.Result{Evidence: evidence, Note: note}
}

// troubled is never stuck, since PowerSync gets over a lost connection by itself.
func troubled(p *notify.Problem) notify.Result { return notify.Result{Note: p.What + ": " + p.Fix} }
