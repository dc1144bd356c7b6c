package pg

// More SQLSTATEs, for an object that is missing or is there already.
const (
	InvalidSchemaName = "3F000"
	UndefinedFunction = "42883"
	DuplicateSchema   = "42P06"
)
