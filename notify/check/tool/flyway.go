package tool

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// flyway is Flyway, with its default prefixes and separators. A version is numbers
// between dots, with no leading zeros and no last ".0". That of a repeatable migration
// is "R__" and its description, and that of a callback is its file's name.
type flyway Options

// Flyway calls these as it migrates. The first group starts a run, the second and third
// surround each migration, and the last two groups follow the versioned migrations and
// end the run. Any other callback is for another command, or for a failure.
var (
	flywayAtStart        = []string{"afterConnect", "beforeMigrate"}
	flywayBeforeEach     = []string{"beforeEachMigrate"}
	flywayAfterEach      = []string{"afterEachMigrate"}
	flywayAfterVersioned = []string{"afterVersioned", "beforeRepeatables"}
	flywayAtEnd          = []string{"afterMigrateApplied", "afterMigrate"}
)

var (
	// The submatches are a prefix and a version, or R, or a callback's event; then the
	// description, and the extension.
	flywayName      = regexp.MustCompile(`^(?:([VUB])(\d+(?:[._]\d+)*)|(R)|((?:before|after)[A-Z][A-Za-z]+))(?:__(.*))?\.(?i:(sql|java|kt|py|sh|ps1))$`)
	flywayNames     = naming{exact: flywayName, meant: flywayName, example: "V1.2__create_users.sql"}
	flywayLanguages = map[string]string{"java": "Java", "kt": "Kotlin", "py": "Python", "sh": "shell", "ps1": "PowerShell"}
)

func (f flyway) table() historyTable {
	return historyTable{given: f.Table, usual: "flyway_schema_history"}
}

func (f flyway) About() About {
	return About{
		Name: "flyway", Checksums: true, Schema: f.table().schema(),
		HistoryTable: f.table().create(`installed_rank int PRIMARY KEY, version varchar(50), description varchar(200) NOT NULL,
			type varchar(20) NOT NULL, script varchar(1000) NOT NULL, checksum int, installed_by varchar(100) NOT NULL,
			installed_on timestamp NOT NULL DEFAULT now(), execution_time int NOT NULL, success boolean NOT NULL`),
		OptOut:     "Write executeInTransaction=false in a file beside this one, whose name is this one's with .conf added.",
		OutOfOrder: "Flyway fails its validation and migrates nothing, unless outOfOrder is set.",
	}
}

// flywayFiles lists the files in a folder and below it.
func flywayFiles(r *reader, dir string) []string {
	files, folders := r.list(dir)
	for _, folder := range folders {
		if path.Base(folder) != "node_modules" {
			files = append(files, flywayFiles(r, folder)...)
		}
	}
	return files
}

func flywayVersion(spelled string) string {
	parts := strings.Split(strings.ReplaceAll(spelled, "_", "."), ".")
	for i, part := range parts {
		parts[i] = plainNumber(part)
	}
	for len(parts) > 1 && parts[len(parts)-1] == "0" {
		parts = parts[:len(parts)-1]
	}
	return strings.Join(parts, ".")
}

func (f flyway) Read(ctx context.Context, folder fs.FS) ([]Migration, error) {
	r := &reader{ctx: ctx, folder: folder, tool: "Flyway", dropsMark: true}
	files := flywayFiles(r, ".")
	// The kinds are the prefixes and the callbacks' events.
	kinds := map[string][]Migration{}
	for _, parts := range r.match(files, flywayNames) {
		name, kind := parts[0], parts[1]+parts[3]+parts[4]
		m := Migration{Version: name, Repeatable: parts[1] == "", Language: flywayLanguages[strings.ToLower(parts[6])]}
		if kind == "R" {
			m.Version = "R__" + strings.ReplaceAll(parts[5], "_", " ")
		} else if !m.Repeatable {
			m.Version = flywayVersion(parts[2])
		}
		var settings map[string]string
		if slices.Contains(files, name+".conf") {
			settings = flywaySettings(r.text(name + ".conf"))
		}
		if !f.shouldExecute(r, name, settings["shouldExecute"]) {
			continue
		}
		m.Up = r.script(name, func(s *Script) {
			if m.Language == "" {
				f.split(s, settings)
			}
		})
		kinds[kind] = append(kinds[kind], m)
	}
	for _, migrations := range kinds {
		slices.SortStableFunc(migrations, func(a, b Migration) int {
			if a.Repeatable {
				return strings.Compare(a.Version, b.Version)
			}
			return CompareVersions(a.Version, b.Version)
		})
	}
	of := func(events ...[]string) (all []Migration) {
		for _, event := range slices.Concat(events...) {
			all = append(all, kinds[event]...)
		}
		return all
	}

	versioned := flywayStart(r, kinds["B"], kinds["V"])
	for _, undo := range kinds["U"] {
		r.addDown(versioned, undo.Version, undo.Up)
	}
	// Any versioned migration may be the first of a run.
	surround(versioned, of(flywayAtStart, flywayBeforeEach), of(flywayAfterEach))
	surround(kinds["R"], of(flywayBeforeEach), of(flywayAfterEach))
	return r.done(slices.Concat(versioned, of(flywayAfterVersioned), kinds["R"], of(flywayAtEnd)), "rename the one that is not yet applied")
}

// flywayStart returns the versioned migrations, after the baseline migration that they
// need. Flyway gives a new database the newest baseline, but a database that is in use
// runs the files that the baseline stands for, and so those are the ones to check.
func flywayStart(r *reader, baselines, versioned []Migration) []Migration {
	started := false
	for _, baseline := range slices.Backward(baselines) {
		if started || len(versioned) > 0 && CompareVersions(baseline.Version, versioned[0].Version) >= 0 {
			r.note("%s is not run: Flyway runs it only on a new database, and other files stand for it", baseline.Up.Name)
			continue
		}
		started, versioned = true, slices.Insert(versioned, 0, baseline)
	}
	return versioned
}

// surround puts the SQL of callbacks around that of each migration. It has no line there.
func surround(migrations, before, after []Migration) {
	unplaced := func(callbacks []Migration) (batches []Batch) {
		for _, callback := range callbacks {
			for _, batch := range callback.Up.Batches {
				batch.Line = 0
				batches = append(batches, batch)
			}
		}
		return batches
	}
	for i, m := range migrations {
		if m.Language == "" {
			// Flyway gives each migration its default schema again.
			migrations[i].Up.Batches = slices.Concat([]Batch{{SQL: "RESET search_path"}}, unplaced(before), m.Up.Batches, unplaced(after))
		}
	}
}

// split sends each statement by itself. Flyway leaves out its transaction for a file
// whose statements all refuse one, and refuses a file in which only some do.
func (f flyway) split(s *Script, settings map[string]string) {
	all := statements(s.SQL)
	alone := func(s statement) bool {
		// Flyway does not know REINDEX CONCURRENTLY.
		return s.refusesTransaction() && !s.Starts("reindex") ||
			s.Starts("create|drop database|tablespace|subscription", "reindex schema|database|system", "discard all")
	}
	first := slices.IndexFunc(all, alone)
	s.Batches, s.NoTransaction = batchesOf(all), first >= 0
	if setting, ok := settings["executeInTransaction"]; ok {
		s.NoTransaction = strings.EqualFold(setting, "false")
	} else if first >= 0 && slices.ContainsFunc(all, func(s statement) bool { return !alone(s) }) && f.lookup("flyway:mixed", s.Name) != "true" {
		s.Fault = &Fault{
			Line: all[first].batch.Line, Message: "Flyway refuses a file that mixes this statement, which cannot run in a transaction, with others",
			Fix: fmt.Sprintf("Move it to a file of its own, or write executeInTransaction=false in %s.conf. "+
				"If your Flyway has mixed=true, pass --var flyway:mixed=true.", path.Base(s.Name)),
		}
	}
	if !strings.EqualFold(settings["placeholderReplacement"], "false") {
		f.substitute(s)
	}
}

// flywaySettings reads a script's configuration file.
func flywaySettings(text string) map[string]string {
	settings := map[string]string{}
	for line := range strings.Lines(text) {
		if key, value, ok := strings.Cut(line, "="); ok {
			settings[strings.TrimSpace(key)] = strings.TrimSpace(value)
		}
	}
	return settings
}

// shouldExecute works out that setting, where it is one value or one comparison. In
// doubt the file is checked.
func (f flyway) shouldExecute(r *reader, name, condition string) bool {
	condition = f.expand(condition, name)
	should := !strings.EqualFold(condition, "false")
	if !strings.ContainsAny(condition, "$&|(") {
		for operator, ifEqual := range map[string]bool{"==": true, "!=": false} {
			if left, right, ok := strings.Cut(condition, operator); ok {
				should = (strings.TrimSpace(left) == strings.TrimSpace(right)) == ifEqual
			}
		}
	}
	if !should {
		r.note("%s is not run: its shouldExecute is false", name)
	}
	return should
}

type flywayRow struct {
	Rank                       int `json:"installed_rank"`
	Version, Description, Type string
	Checksum                   int32
	Success                    bool
}

// History plays the table's rows in order, since a later one can take back an earlier.
func (f flyway) History(ctx context.Context, conn *pgx.Conn, migrations []Migration) (History, error) {
	h, rows, err := readHistory[flywayRow](ctx, conn, f.table())
	slices.SortFunc(rows, func(a, b flywayRow) int { return cmp.Compare(a.Rank, b.Rank) })
	checksums := map[string]int32{}
	for _, row := range rows {
		version := "R__" + row.Description
		if row.Version != "" {
			version = flywayVersion(row.Version)
		}
		switch {
		case row.Type == "SCHEMA":
		case !row.Success:
			noteFailed(ctx, version, "flyway repair")
		case row.Type == "DELETE" || strings.HasPrefix(row.Type, "UNDO_"):
			delete(h.Applied, version)
			delete(checksums, version)
		case strings.HasSuffix(row.Type, "BASELINE") || strings.HasSuffix(row.Type, "_STATE_SCRIPT"):
			h.applyThrough(version, migrations)
		case row.Version == "":
			checksums[version] = row.Checksum
		default:
			h.Applied[version] = true
		}
	}
	for _, m := range migrations {
		checksum, ran := checksums[m.Version]
		// A callback has no row, and is no news to a database that Flyway has migrated.
		isCallback := m.Repeatable && m.Version == m.Up.Name
		if isCallback && len(rows) > 0 ||
			ran && (m.Language != "" || checksum == flywayChecksum(m.Up.Text) || checksum == flywayChecksum(f.expand(m.Up.Text, m.Up.Name))) {
			h.Applied[m.Version] = true
		} else if ran {
			h.Outdated = append(h.Outdated, m.Version)
		}
	}
	return h, err
}

// flywayChecksum leaves the line endings out.
func flywayChecksum(text string) int32 {
	return int32(crc32.ChecksumIEEE([]byte(strings.NewReplacer("\r", "", "\n", "").Replace(text))))
}
