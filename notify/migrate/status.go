package migrate

import (
	"context"
	"time"

	"github.com/shapedrop/shapedrop/notify/internal/goosefile"
)

// Status is where one migration stands.
type Status struct {
	File
	// AppliedAt is nil if it is pending, or if there is no versioning.
	AppliedAt *time.Time
}

// Status returns every migration's, by version. Like goose, it creates the
// version table if there is none. It does not install shapedrop.
func (m *Migrator) Status(ctx context.Context) ([]Status, error) {
	if len(m.files) == 0 {
		return nil, errNoFiles
	}
	h, err := m.createAndRead(ctx)
	if err != nil {
		return nil, err
	}
	latest := h.Latest()
	statuses := make([]Status, len(m.files))
	for i, file := range m.files {
		statuses[i].File = file
		if r := latest[file.Version]; r.Applied {
			statuses[i].AppliedAt = &r.At
		}
	}
	return statuses, nil
}

// Version returns the version that was applied last, or 0. It too creates the
// version table.
func (m *Migrator) Version(ctx context.Context) (int64, error) {
	if len(m.files) == 0 && m.options.NoVersioning {
		return 0, errNoFiles
	}
	h, err := m.createAndRead(ctx)
	return m.current(h), err
}

func (m *Migrator) createAndRead(ctx context.Context) (h goosefile.History, err error) {
	if m.versions.exists || m.options.NoVersioning {
		return m.history(ctx)
	}
	err = m.locked(ctx, func(ctx context.Context) error {
		h, err = m.history(ctx)
		return err
	})
	return h, err
}

func (m *Migrator) history(ctx context.Context) (goosefile.History, error) {
	if m.options.NoVersioning {
		return nil, nil
	}
	return m.versions.read(ctx, m.pool)
}
