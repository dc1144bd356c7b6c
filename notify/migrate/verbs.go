package migrate

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify/internal/goosefile"
)

var errNoFiles = errors.New("there are no migration files: check the folder, or add one with shapedrop create NAME sql")

// step is one migration to run. A step with an error ends the run there, after
// those before it, which is when goose would have come upon it.
type step struct {
	file File
	down bool
	err  error
}

// Up applies every pending migration.
//
// Like every verb that migrates, it first marks what changed unannounced, and
// ends with a full capture, also after a failure. The results include the failed
// migration's. Purging is a notify.Confirmer's work.
func (m *Migrator) Up(ctx context.Context) ([]Result, error) {
	return m.UpTo(ctx, math.MaxInt64)
}

// UpTo applies the pending migrations up to and including version.
func (m *Migrator) UpTo(ctx context.Context, version int64) ([]Result, error) {
	if len(m.files) > 0 && m.files[0].Version > version {
		return nil, fmt.Errorf("no migration has version %d or lower: the first is %s", version, m.files[0].Name)
	}
	return m.run(ctx, func(h goosefile.History) ([]step, error) { return m.pending(h, version) })
}

// UpByOne applies the next pending migration. It is an error if there is none.
func (m *Migrator) UpByOne(ctx context.Context) ([]Result, error) {
	return m.run(ctx, func(h goosefile.History) ([]step, error) {
		steps, err := m.pending(h, math.MaxInt64)
		if err == nil && len(steps) == 0 {
			err = errors.New("no migration is pending: use up, which does not mind")
		}
		return steps[:min(1, len(steps))], err
	})
}

// Down rolls back the migration that was applied last.
func (m *Migrator) Down(ctx context.Context) ([]Result, error) {
	return m.run(ctx, func(h goosefile.History) ([]step, error) { return []step{m.undo(m.current(h))}, nil })
}

// DownTo rolls back, last applied first, until the version is at most version.
func (m *Migrator) DownTo(ctx context.Context, version int64) ([]Result, error) {
	return m.run(ctx, func(h goosefile.History) (steps []step, _ error) {
		for _, applied := range m.applied(h) {
			// goose wants the file of the version that it stops at, too.
			if _, found := find(m.files, applied); applied == 0 || found && applied <= version {
				break
			}
			steps = append(steps, m.undo(applied))
		}
		return steps, nil
	})
}

// Redo rolls back the migration that was applied last, and applies it again.
func (m *Migrator) Redo(ctx context.Context) ([]Result, error) {
	return m.run(ctx, func(h goosefile.History) ([]step, error) {
		down := m.undo(m.current(h))
		return []step{down, {file: down.file}}, nil
	})
}

// Reset rolls back every applied migration that has a file, highest first.
func (m *Migrator) Reset(ctx context.Context) ([]Result, error) {
	if !m.versions.exists && !m.options.NoVersioning {
		return nil, fmt.Errorf("there is no version table %s, so nothing to reset: check the database", m.versions.Tablename())
	}
	results, err := m.run(ctx, func(h goosefile.History) (steps []step, _ error) {
		latest := h.Latest()
		for _, file := range slices.Backward(m.files) {
			if latest[file.Version].Applied || m.options.NoVersioning {
				steps = append(steps, step{file: file, down: true})
			}
		}
		return steps, nil
	})
	if errors.Is(err, errNoHistory) {
		return nil, nil
	}
	return results, err
}

// pending plans the way up. As in goose, a version with any row counts as applied.
func (m *Migrator) pending(h goosefile.History, target int64) ([]step, error) {
	latest := h.Latest()
	var highest int64
	for version := range latest {
		highest = max(highest, version)
	}
	var (
		steps   []step
		missing []string
	)
	for _, file := range m.files {
		if _, known := latest[file.Version]; known || file.Version > target {
			continue
		}
		steps = append(steps, step{file: file})
		if file.Version < highest {
			missing = append(missing, file.Name)
		}
	}
	if len(missing) > 0 && !m.options.AllowMissing {
		return nil, fmt.Errorf("version %d is applied, but not the earlier %s: renumber, or apply out of order with -allow-missing",
			highest, strings.Join(missing, ", "))
	}
	return steps, nil
}

// applied is History.Applied, except that with no versioning every file counts.
func (m *Migrator) applied(h goosefile.History) []int64 {
	if !m.options.NoVersioning {
		return h.Applied()
	}
	var versions []int64
	for _, file := range slices.Backward(m.files) {
		versions = append(versions, file.Version)
	}
	return versions
}

func (m *Migrator) current(h goosefile.History) int64 {
	return append(m.applied(h), 0)[0]
}

func (m *Migrator) undo(version int64) step {
	if i, found := find(m.files, version); found {
		return step{file: m.files[i], down: true}
	}
	if version == 0 {
		return step{err: errors.New("no migration is applied, so there is none to roll back")}
	}
	return step{err: fmt.Errorf("version %d is applied, but has no file: check the folder, or check out the commit that has it", version)}
}
