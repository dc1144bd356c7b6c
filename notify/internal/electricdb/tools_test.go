//go:build tools

package electricdb_test

func init() { needsTools = true }
