package sql

// ScriptAt is the first install as the release with that schema version ran it.
func ScriptAt(version int) string {
	return "BEGIN;\n" + preamble + upgrade(0, version) + createPublication + firstCapture + "COMMIT;"
}
