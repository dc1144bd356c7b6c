package pg

import "slices"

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

// SQLSTATEs with which a cast can fail.
const (
	DatatypeMismatch        = "42804"
	CannotCoerce            = "42846"
	UnsafeNewEnumValueUsage = "55P04"
)

// HasClass reports whether err wraps an error from the server in one of the classes.
func HasClass(err error, classes ...string) bool {
	server := ServerError(err)
	return server != nil && len(server.Code) > 2 && slices.Contains(classes, server.Code[:2])
}
