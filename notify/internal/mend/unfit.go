package mend

import (
	"errors"
	"time"

	"github.com/shapedrop/shapedrop/notify"
)

// unfitRetry is how often tail looks again at a reader that needs someone to act.
const unfitRetry = time.Minute

type unfitError struct{ notify.Problem }

func (e unfitError) Error() string { return e.What + ": " + e.Fix }

// Unfit returns the error for a set-up that can give no evidence until someone acts, such as
// a wrong password. From Purge it leaves the debt and ends the wait. Problems gives its parts back.
func Unfit(what, fix string) error {
	return &notify.RetryError{Err: unfitError{notify.Problem{What: what, Fix: fix}}, After: unfitRetry, Stuck: true}
}

// Problems returns what Examine should say of an error, or nothing for nil.
func Problems(err error) []notify.Problem {
	if unfit, ok := errors.AsType[unfitError](err); ok {
		return []notify.Problem{unfit.Problem}
	} else if err != nil {
		return []notify.Problem{{What: err.Error(), Fix: "check that it is up, and can be reached from here"}}
	}
	return nil
}
