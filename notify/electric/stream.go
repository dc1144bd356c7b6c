package electric

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/electric/internal/api"
	"github.com/shapedrop/shapedrop/notify/internal/electricdb"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// stream returns Electric's slot and publication as they were last found.
func (t *Target) stream() *electricdb.Stream { return t.found.Load() }

// slotState is the state of Electric's slot and of the publication that it reads.
type slotState struct {
	electricdb.Stream
	// problem is set if either is missing, or is not an Electric's.
	problem *notify.Problem
}

// readSlot finds the stream anew, since a temporary slot has another name after each
// restart. Ask Electric first: one that is asleep holds no lock to be known by.
func (t *Target) readSlot(ctx context.Context) (slotState, error) {
	server, err := electricdb.ReadServer(ctx, t.db)
	if err != nil {
		return slotState{}, err
	}
	var claimed []string
	for _, other := range t.instances {
		if other != t {
			claimed = append(claimed, other.given.Assumed().Name)
		}
	}
	stream, problem := server.Find(t.given, claimed)
	t.found.Store(&stream)
	return slotState{stream, problem}, nil
}

// checkRunning checks that Electric is up and reading its slot. An error may pass
// by itself, and the state's problem will not.
func (t *Target) checkRunning(ctx context.Context) (slotState, error) {
	if err := t.api.CheckActive(ctx); errors.Is(err, api.ErrSecret) {
		return slotState{problem: &api.SecretProblem}, nil
	} else if err != nil {
		return slotState{}, err
	}
	slot, err := t.readSlot(ctx)
	if err == nil && slot.problem == nil && !slot.Active {
		err = fmt.Errorf("this Electric is active, but nothing reads slot %q: %s", slot.Name, slot.Hint)
	}
	return slot, err
}

// waitingInstance is the problem of a slot that has a Waiter. The connection of one that
// was killed stays, since Postgres does not look at it while it waits.
func waitingInstance(slot electricdb.Slot) notify.Problem {
	return notify.Problem{
		What: fmt.Sprintf("a second Electric is waiting to take over slot %q, and until then it serves shapes that the first has purged", slot.Name),
		Fix:  fmt.Sprintf("let its deploy finish, or stop it; if it has stopped already, run SELECT pg_terminate_backend(%d)", slot.Waiter),
	}
}

// ambiguity is the problem of one of the stream's Rivals, or nil if the user has vouched for it.
func (t *Target) ambiguity(rival electricdb.Stream) *electricdb.Refusal {
	if t.sender().Vouches(rival.Name) {
		return nil
	}
	return &electricdb.Refusal{
		What: fmt.Sprintf("slots %q and %q are both an Electric's, and nothing says which is this one's", t.stream().Name, rival.Name),
		Fix:  t.stream().Hint,
	}
}

// rivalFor returns the ambiguity that matters to a table which this Electric seems not to
// publish. A nudge would be answered, and purge nothing, by the one that does.
func (t *Target) rivalFor(survey *electricdb.Survey, p *tablePurge) *electricdb.Refusal {
	for _, rival := range t.stream().Rivals {
		if theirs := survey.Publication(rival.Publication); p.keptName() && theirs != nil && theirs.Members[p.relID].OID != 0 {
			return t.ambiguity(rival)
		}
	}
	return nil
}

// positions returns how far Electric has confirmed its slot, and where the next
// WAL record will go.
func (t *Target) positions(ctx context.Context) (confirmed, insert pg.LSN, err error) {
	err = t.db.QueryRow(ctx, `
		SELECT coalesce((SELECT confirmed_flush_lsn FROM pg_replication_slots
		                 WHERE slot_name = $1 AND database = current_database()), '0/0')::text,
		       pg_current_wal_insert_lsn()::text`, t.stream().Name).Scan(&confirmed, &insert)
	if err != nil {
		err = fmt.Errorf("read the position of slot %q: %w", t.stream().Name, err)
	}
	return confirmed, insert, err
}

func (t *Target) sender() electricdb.Sender {
	return electricdb.Sender{Stream: *t.stream(), Vouched: t.options.Vouched}
}

// exemptPublication keeps Electric's edits to its publication from being marked as
// changes. One with Electric's default prefix is exempt already. Call it only for a slot
// with no problem: a wrong name would silence the markers of someone else's publication.
func (t *Target) exemptPublication(ctx context.Context) error {
	name := t.stream().Publication
	if strings.HasPrefix(name, electricdb.PublicationPrefix) {
		return nil
	}
	if _, err := t.db.Exec(ctx, "INSERT INTO shapedrop.exempt_publications (name) VALUES ($1) ON CONFLICT DO NOTHING", name); err != nil {
		return fmt.Errorf("exempt publication %q from markers: %w", name, err)
	}
	return nil
}
