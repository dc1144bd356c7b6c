package pg

import "errors"

// ErrStartOver asks StartOver for another attempt.
//
// The usual reason is DDL that was tried and rolled back to a savepoint. Such a
// transaction must not commit: logical decoding does not forget that DDL's catalog
// rows, and if a vacuum lets later DDL take their places, no slot gets past the
// transaction. So it is rolled back whole, and run again with what the trial showed.
var ErrStartOver = errors.New("the migration has to start over, which it cannot once part of it has committed")

// StartOver calls attempt until its error is not ErrStartOver. attempt must have
// rolled back all that it did before it returns that one.
func StartOver(attempt func() error) error {
	for {
		if err := attempt(); !errors.Is(err, ErrStartOver) {
			return err
		}
	}
}
