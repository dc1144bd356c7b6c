package sql

// ScriptOfVersion1 is the first install as the release with that schema ran it.
func ScriptOfVersion1() string {
	return "BEGIN;\n" + preamble + read(glob("migrations/001/*.sql")...) + `
		CREATE FUNCTION shapedrop.version() RETURNS integer
		LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS 'SELECT 1';
		GRANT EXECUTE ON FUNCTION shapedrop.version() TO PUBLIC;
		CREATE PUBLICATION shapedrop FOR TABLE shapedrop.markers WITH (publish = 'insert');
		SELECT shapedrop.capture_all('install');
		COMMIT;`
}
