package notify

import (
	"context"
	"errors"
	"time"
)

// ErrNothingToRead is the error of a Verifier that has no copies as it is set up, such
// as an Electric none of whose shapes is named.
var ErrNothingToRead = errors.New("it holds nothing that can be read")

// Verifier is a Target whose copies can be read, and so compared with their tables.
type Verifier interface {
	// Verify changes nothing, and returns one Copy for each copy that was asked
	// for. An error means that it could not find out which copies there are.
	Verify(ctx context.Context, options VerifyOptions) ([]Copy, error)
}

// VerifyOptions says what to verify. The zero value is every copy.
type VerifyOptions struct {
	// Schema and Table, if set, name the one table whose copies are wanted.
	Schema, Table string
	// Timeout limits each wait for a lock, or for a copy to catch up, unless the
	// target has a timeout of its own. 0 is no limit.
	Timeout time.Duration
	// Progress, if not nil, hears what is being done, and that it has got to so
	// many rows of about total. total is 0 if unknown.
	Progress func(stage string, rows, total int64)
}

// CopyState is how a copy stands to its table.
type CopyState string

// The states of a Copy.
const (
	Equal      CopyState = "equal"
	Differs    CopyState = "differs"
	Unreadable CopyState = "unreadable"
)

// Copy is what was seen of one target's copy of one table.
type Copy struct {
	Target string `json:"target"`
	Schema string `json:"schema"`
	Table  string `json:"table"`
	// Shape tells an Electric's copies of one table apart, as in "public.items?where=done".
	Shape string    `json:"shape,omitempty"`
	State CopyState `json:"state"`
	// Rows is how many the copy should have. Differing counts those that it lacks,
	// has with other values, or should not have.
	Rows      int64 `json:"rows"`
	Differing int64 `json:"differing"`
	Missing   int64 `json:"missing"`
	Wrong     int64 `json:"wrong"`
	Extra     int64 `json:"extra"`
	// Keys names a few of the differing rows, as in "(id)=(7) is missing".
	Keys []string `json:"keys,omitempty"`
	// PauseMS is the longest that the table's writers were held, in milliseconds.
	PauseMS float64 `json:"pause_ms"`
	// Note says why it is unreadable, or what else there is to know.
	Note string `json:"note,omitempty"`
	// Fix is the command that makes it equal.
	Fix string `json:"fix,omitempty"`
}
