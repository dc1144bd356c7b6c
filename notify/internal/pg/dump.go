package pg

// UndoDump resets all that pg_dump's preamble sets, if a migration has made the
// search_path lead nowhere.
//
// As under goose, what a file sets for its session holds for the next files of the
// run. But that preamble empties the path, after which no ordinary file can run, and
// lifts the role's timeouts, which nobody chose to do. Send this with the file's last
// statements, so that behind a pooler it reaches the server connection that the file changed.
const UndoDump = `
	SELECT pg_catalog.set_config(name, NULL, false) FROM pg_catalog.unnest(ARRAY[
		'search_path', 'statement_timeout', 'lock_timeout', 'idle_in_transaction_session_timeout', 'transaction_timeout',
		'client_encoding', 'standard_conforming_strings', 'check_function_bodies', 'xmloption', 'client_min_messages',
		'row_security', 'default_tablespace', 'default_table_access_method']) name
	WHERE (SELECT pg_catalog.current_setting('search_path') OPERATOR(pg_catalog.~) '^(pg_catalog|pg_temp|[", ])*$')
	  AND (SELECT setting OPERATOR(pg_catalog.<>) reset_val FROM pg_catalog.pg_settings s WHERE s.name OPERATOR(pg_catalog.=) 'search_path')
	  AND pg_catalog.current_setting(name, true) IS NOT NULL`
