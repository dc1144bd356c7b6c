package pg

import (
	"errors"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"
)

// The SQLSTATEs that shapedrop acts on, under Postgres's names for them.
const (
	FeatureNotSupported          = "0A000"
	ProtocolViolation            = "08P01"
	CharacterNotInRepertoire     = "22021"
	InvalidParameterValue        = "22023"
	UniqueViolation              = "23505"
	ExclusionViolation           = "23P01"
	ActiveSQLTransaction         = "25001"
	InvalidSchemaName            = "3F000"
	DeadlockDetected             = "40P01"
	InsufficientPrivilege        = "42501"
	SyntaxError                  = "42601"
	InvalidName                  = "42602"
	UndefinedColumn              = "42703"
	UndefinedObject              = "42704"
	DuplicateObject              = "42710"
	DatatypeMismatch             = "42804"
	CannotCoerce                 = "42846"
	UndefinedFunction            = "42883"
	UndefinedTable               = "42P01"
	DuplicateSchema              = "42P06"
	OutOfMemory                  = "53200"
	TooManyConnections           = "53300"
	ConfigurationLimitExceeded   = "53400"
	ObjectNotInPrerequisiteState = "55000"
	LockNotAvailable             = "55P03"
	UnsafeNewEnumValueUsage      = "55P04"
	QueryCanceled                = "57014"
)

// The classes of SQLSTATE that shapedrop acts on, under Postgres's names for them.
const (
	ClassConnectionException              = "08"
	ClassDataException                    = "22"
	ClassIntegrityConstraintViolation     = "23"
	ClassInvalidSchemaName                = "3F"
	ClassTransactionRollback              = "40"
	ClassSyntaxErrorOrAccessRuleViolation = "42"
	ClassInsufficientResources            = "53"
	ClassOperatorIntervention             = "57"
)

// ErrLeftOpen is the fault of a migration that has no transaction but its own.
var ErrLeftOpen = errors.New("it leaves a transaction open: end its BEGIN with a COMMIT")

// ServerError returns the error from the server that err wraps, or nil.
func ServerError(err error) *pgconn.PgError {
	server, _ := errors.AsType[*pgconn.PgError](err)
	return server
}

// HasCode reports whether err wraps an error from the server with one of the SQLSTATEs.
func HasCode(err error, codes ...string) bool {
	server := ServerError(err)
	return server != nil && slices.Contains(codes, server.Code)
}

// HasClass reports whether err wraps an error from the server in one of the classes.
func HasClass(err error, classes ...string) bool {
	server := ServerError(err)
	return server != nil && len(server.Code) > 2 && slices.Contains(classes, server.Code[:2])
}

// IsInvalidName reports whether err is how parse_ident or to_regclass refuses text
// that is no table's name.
func IsInvalidName(err error) bool {
	return HasCode(err, InvalidParameterValue, SyntaxError, InvalidName, FeatureNotSupported)
}
