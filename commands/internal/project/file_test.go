package project_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"

	"github.com/shapedrop/shapedrop/commands/internal/project"
	"github.com/shapedrop/shapedrop/commands/internal/render"
	"github.com/shapedrop/shapedrop/notify/electric"
	"github.com/shapedrop/shapedrop/notify/run"
	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/standin"
)

func TestMain(m *testing.M) { testutil.Main(m) }

type object = map[string]any

func parse(t require.TestingT, text string) (top, production object) {
	require.NoError(t, yaml.Unmarshal([]byte(text), &top), text)
	production = top["environments"].(object)["production"].(object)
	delete(top, "environments")
	return top, production
}

var gooseFolder = project.Folder{Dir: "db", Tool: "goose", Recognised: true}

func TestTheExamplesAreValidOnceUncommented(t *testing.T) {
	text := project.Project{Folder: gooseFolder}.File()
	top, production := parse(t, text)
	require.Equal(t, object{"dir": "db"}, top)
	require.Equal(t, object{"db": "${PRODUCTION_URL}"}, production)

	_, production = parse(t, regexp.MustCompile(`(?m)^( +)# ([a-z ])`).ReplaceAllString(text, "$1$2"))

	require.Equal(t, object{
		"db":         "${PRODUCTION_URL}",
		"electric":   object{"electric": "${ELECTRIC_URL}"},
		"subscriber": object{"replica": "${SUBSCRIBER_URL}"},
		"webhook":    object{"cache": "${PURGE_URL}"},
	}, production)
}

func TestWhatIsSuggestedIsValidOnceUncommented(t *testing.T) {
	text := project.Project{Folder: gooseFolder, Database: &project.Database{OtherSlots: []run.Slot{
		{Name: "a", Kind: "reader"}, {Name: "b", Kind: "zero"}, {Name: "c", Kind: "zero"}, {Name: "d", Kind: "powersync"}, {Name: "e"},
	}}}.File()
	_, production := parse(t, text)
	require.Len(t, production, 1)

	_, production = parse(t, regexp.MustCompile(`(?m)^( +)# ([a-z ])`).ReplaceAllString(text, "$1$2"))

	require.Equal(t, []any{"a", "e"}, production["reader"])
	require.Equal(t, object{"zero": "${ZERO_URL}"}, production["zero"])
	require.Equal(t, object{"powersync": "${POWERSYNC_URL}"}, production["powersync"])
}

func TestNamesStayText(t *testing.T) {
	pieces := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{
		"${X}", "$", "\n", "\r", "\u0085", "\u2028", "\ufffe", "\x1b", `"`, "'", " #", ": ", "null", "010", "-", ".", "db: x", `\`, "%s"}))
	rapid.Check(t, func(t *rapid.T) {
		name := strings.Join(rapid.SliceOfN(pieces, 1, 4).Filter(func(s []string) bool { return s[0] != "" }).Draw(t, "name"), "")
		text := project.Project{
			Folder: project.Folder{Dir: name, Tool: "goose", Recognised: true}, Others: []project.Folder{{Dir: name}},
			Database: &project.Database{
				VersionTables: []string{"public." + name},
				Electrics:     []electric.Instance{{StreamID: name}, {Slot: "s", Publication: name}},
				OtherSlots:    []run.Slot{{Name: name, Plugin: name}},
			},
		}.File()

		top, production := parse(t, text)

		escaped := strings.ReplaceAll(name, "${", "$${")
		require.Equal(t, object{"dir": escaped, "table": "public." + escaped}, top)
		require.Len(t, production, 5)
		for key, address := range production["electric"].(object) {
			require.Regexp(t, `^\w+=\$\{ELECTRIC_\w+\}$`, key+"="+address.(string))
		}
		for _, key := range []string{"electric-stream-id", "electric-publication"} {
			for _, got := range production[key].(object) {
				require.Equal(t, escaped, got)
			}
		}
		require.Equal(t, render.Inert(text), text)
	})
}

func TestSeveralVersionTablesAreLeftToTheUser(t *testing.T) {
	text := project.Project{Folder: gooseFolder, Database: &project.Database{VersionTables: []string{"public.a", "public.b"}}}.File()
	top, production := parse(t, text)
	require.NotContains(t, top, "table")
	require.NotContains(t, production, "table")

	_, production = parse(t, strings.Replace(text, "# table: public.b", "table: public.b", 1))

	require.Equal(t, "public.b", production["table"])
}

func TestNoTwoTargetsShareANameOrAVariable(t *testing.T) {
	_, production := parse(t, project.Project{Folder: gooseFolder, Database: &project.Database{
		Electrics:   []electric.Instance{{StreamID: "a-b"}, {StreamID: "A.b"}},
		Subscribers: []run.Slot{{Name: "database"}, {Name: "cache"}, {Name: "1"}},
	}}.File())

	require.Equal(t, object{"electric_a_b": "${ELECTRIC_A_B_URL}", "electric_A_b_2": "${ELECTRIC_A_B_2_URL}"}, production["electric"])
	require.Equal(t, object{"database": "${SUBSCRIBER_DATABASE_URL}", "cache_2": "${SUBSCRIBER_CACHE_2_URL}", "1": "${SUBSCRIBER_1_URL}"},
		production["subscriber"])
}

func TestRunningReadersAreToldApartByARoleWithNoRights(t *testing.T) {
	t.Parallel()
	db, replica := testutil.NewPair(t)
	db.Exec("CREATE PUBLICATION shop")
	subscription := replica.Subscribe(db, "shop", "")
	standin.Start(t, db, standin.Options{StreamID: "eu", Temporary: true})
	standin.Start(t, db, standin.Options{StreamID: "us", Temporary: true})
	db.Exec("SELECT pg_create_logical_replication_slot('debezium', 'pgoutput')")
	db.Await("SELECT count(*) = 3 FROM pg_replication_slots WHERE active AND database = current_database()")
	config, err := pgx.ParseConfig(db.URL)
	require.NoError(t, err)
	config.User = "nobody_" + db.Name
	db.Admin.Exec("CREATE ROLE " + config.User + " LOGIN PASSWORD '" + testutil.Password + "'")

	found, err := project.ReadDatabase(t.Context(), config)

	require.NoError(t, err)
	text := project.Project{Folder: gooseFolder, Database: found}.File()
	_, production := parse(t, text)
	require.Equal(t, object{
		"db":                 "${PRODUCTION_URL}",
		"electric":           object{"electric_eu": "${ELECTRIC_EU_URL}", "electric_us": "${ELECTRIC_US_URL}"},
		"electric-stream-id": object{"electric_eu": "eu", "electric_us": "us"},
		"subscriber":         object{subscription: "${SUBSCRIBER_" + strings.ToUpper(subscription) + "_URL}"},
	}, production)
	require.Equal(t, []run.Slot{{Name: "debezium", Plugin: "pgoutput", Kind: "reader"}}, found.OtherSlots)
}
