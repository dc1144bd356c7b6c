package standin

import (
	"context"
	"time"
)

// crashError is a fault that takes down one of Electric's processes.
type crashError struct {
	process process
	cause   string
}

func (c crashError) Error() string { return "Electric crashed: " + c.cause }

type process int

const (
	inspectorProcess process = iota
	collectorProcess
	connectionProcess
)

// Crashed returns the first crash of its stream or its inspector, or nil.
func (e *Electric) Crashed() (err error) {
	e.locked(func() { err = e.crash })
	return err
}

func (e *Electric) crashed(crash crashError) {
	e.locked(func() {
		if e.crash == nil {
			e.crash = crash
		}
	})
}

// inspectorCrashed stops everything at the fourth crash in 5 s, which is when
// Electric's supervisor gives up.
func (e *Electric) inspectorCrashed(crash crashError) {
	e.crashed(crash)
	e.locked(func() {
		e.restarts = append(e.restarts, time.Now())
		if n := len(e.restarts); n >= 4 && time.Since(e.restarts[n-4]) < 5*time.Second {
			go e.stop()
		}
	})
}

// streamCrashed does what follows from Electric's retrying the same message:
//
//	process      outcome
//	inspector    the service exits
//	collector    it keeps its slot, never advances it, and says "starting"
//	connection   it gives up its slot, and every shape of every table
func (e *Electric) streamCrashed(ctx context.Context, crash crashError) {
	e.crashed(crash)
	switch crash.process {
	case inspectorProcess:
		go e.stop()
	case collectorProcess:
		e.SetHealth("starting")
		<-ctx.Done()
	case connectionProcess:
		if !e.isDeaf() {
			e.Reset()
		}
	}
}
