// Package owed holds the one definition of what a target owes, for the queries
// that read the ledger.
package owed

// SQL is the condition that the target t owes the marker m: the ledger has no line
// for the two, or one that does not clear it. As a scalar subquery it is always one
// index lookup, whatever the planner believes about the tables.
const SQL = `coalesce((SELECT l.state = 'owed' FROM shapedrop.ledger l WHERE l.marker = m.id AND l.target = t.name), true)`
