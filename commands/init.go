package commands

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/commands/internal/project"
	"github.com/shapedrop/shapedrop/commands/internal/render"
	"github.com/shapedrop/shapedrop/notify/check/tool"
	"github.com/shapedrop/shapedrop/notify/display"
)

// initTimeout bounds the look at the database, which the file can do without.
const initTimeout = 15 * time.Second

func initCommand() *cli.Command {
	return &cli.Command{
		Name:        "init",
		Usage:       "find the migrations and the database's readers, and write " + configFile,
		Description: "It never replaces a file, and writes no secret: each address is a variable.",
		Category:    categorySetUp,
		Flags: []cli.Flag{
			stringFlag("dir", "the `FOLDER` of migration files (default: the likeliest one below this folder)", "GOOSE_MIGRATION_DIR"),
			stringFlag("tool", "the migration tool's `NAME`: "+strings.Join(tool.Names(), ", ")+" (default: the one that it looks like)"),
			stringFlag("table", "the tool's history `TABLE`, if it is not the usual one", "GOOSE_TABLE"),
			stringFlag("db", "the database, as a `URL`: optional, and only read", "GOOSE_DBSTRING", "DATABASE_URL"),
			typed(boolFlag("print", "write the file's text to stdout instead")),
		},
		Action: runInit,
	}
}

func runInit(c *cli.Context) error {
	if err := wantArgs(c, 0, 0); err != nil {
		return err
	}
	for _, name := range configFiles {
		if _, err := os.Lstat(name); err == nil && !c.Bool("print") {
			return fmt.Errorf("%s is already there: edit it, or see what init would write with shapedrop init --print", name)
		}
	}
	folders, err := initFolders(c)
	if err != nil {
		return err
	}
	p := project.Project{Folder: folders[0], Others: folders[1:], Table: c.String("table")}
	p.Database, err = initDatabase(c)
	if c.Err() != nil {
		return errors.New("interrupted")
	} else if err != nil {
		newPrinter(c).Progress(fmt.Sprintf("warning: going on without the database: %v", explainConnection(err)))
	}

	if c.Bool("print") {
		describeProject(render.NewPrinter(c.App.ErrWriter, c.App.ErrWriter, false), p)
		_, err := io.WriteString(c.App.Writer, p.File())
		return err
	}
	if err := createFile(configFile, p.File()); err != nil {
		return fmt.Errorf("%w: shapedrop init --print writes to stdout instead", err)
	}
	out := render.NewPrinter(c.App.Writer, c.App.ErrWriter, false)
	describeProject(out, p)
	out.Line("")
	out.Line("Wrote %s. Look it over, set the variables that it names, and run:", configFile)
	for _, command := range p.Folder.NextCommands() {
		out.Line("  %s", command)
	}
	return nil
}

func initFolders(c *cli.Context) ([]project.Folder, error) {
	root, name := os.DirFS("."), c.String("tool")
	if name != "" {
		source, err := tool.Named(name, root, tool.Options{})
		if err != nil {
			return nil, usagef("--tool: %w", err)
		}
		name = source.About().Name
	}
	dir := c.String("dir")
	if dir == "" {
		return project.FindFolders(c.Context, root, name), nil
	}
	files, err := migrationDir(c)
	if err != nil {
		return nil, err
	}
	// The file is for every checkout, so it holds no path of this machine's.
	here, _ := os.Getwd()
	if relative, err := filepath.Rel(here, dir); err == nil {
		dir = relative
	}
	dir = filepath.ToSlash(filepath.Clean(dir))
	// The search also knows what the tools' own files say of a folder.
	for _, folder := range project.FindFolders(c.Context, root, "") {
		if folder.Dir == dir {
			return []project.Folder{folder.Of(name)}, nil
		}
	}
	return []project.Folder{project.Examine(files, dir).Of(name)}, nil
}

func initDatabase(c *cli.Context) (*project.Database, error) {
	if c.String("db") == "" {
		return nil, nil
	}
	config, err := parseDB("--db", c.String("db"))
	if err != nil {
		return nil, err
	}
	withPasswordCommand(c, config.ConnConfig)
	ctx, cancel := context.WithTimeout(c.Context, initTimeout)
	defer cancel()
	return project.ReadDatabase(ctx, config.ConnConfig)
}

func describeProject(out *render.Printer, p project.Project) {
	found := func(what, format string, args ...any) { out.Line("%-14s %s", what, fmt.Sprintf(format, args...)) }
	switch dir := display.Shell(p.Folder.Dir); {
	case p.Folder.Doubt != nil:
		found("migrations", "%s, but %v", dir, p.Folder.Doubt)
	case p.Folder.Empty && p.Folder.Tool == "goose":
		found("migrations", "none yet: write the first with mkdir -p %s && shapedrop create NAME sql", dir)
		found("", "a tool whose migrations are code runs under shapedrop exec -- COMMAND")
	case p.Folder.Empty:
		found("migrations", "none yet in %s (%s)", dir, p.Folder.Tool)
	default:
		found("migrations", "%s (%s)", dir, p.Folder.Tool)
	}
	for _, other := range p.Others {
		found("also", "%s (%s): to use it, change dir", display.Shell(other.Dir), cmp.Or(other.Tool, "several tools fit"))
	}
	if tables := p.VersionTables(); len(tables) > 1 {
		found("version table", "%s: choose one in the file", strings.Join(tables, " or "))
	} else if len(tables) == 1 {
		found("version table", "%s", tables[0])
	}
	d := p.Database
	if d == nil {
		found("readers", "not looked for: shapedrop init --print --db URL lists them")
		return
	}
	for _, instance := range d.Electrics {
		if instance.StreamID != "" {
			found("reader", "Electric, with stream id %s", instance.StreamID)
		} else {
			found("reader", "Electric, on slot %s", instance.Slot)
		}
	}
	for _, slot := range d.Subscribers {
		found("reader", "a native subscriber, on slot %s", slot.Name)
	}
	for _, slot := range d.OtherSlots {
		reader, flag := project.ReaderOf(slot)
		found("reader", "%s, on slot %s: it needs %s", reader, slot.Name, flag)
	}
	if len(d.Electrics)+len(d.Subscribers)+len(d.OtherSlots) == 0 {
		found("readers", "none: the database has no logical slot")
	}
	for _, program := range d.Programs {
		found("other tables", "%s's: leave them unmarked with %s", program.Name, project.Flags(program.Rules))
	}
}

// createFile writes a file that must not exist, and leaves none if it fails.
func createFile(name, text string) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	if err = cmp.Or(err, file.Close()); err != nil {
		_ = os.Remove(name)
	}
	return err
}
