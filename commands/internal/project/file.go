package project

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/shapedrop/shapedrop/notify/electric"
	"github.com/shapedrop/shapedrop/notify/run"
)

const schemaURL = "https://raw.githubusercontent.com/shapedrop/shapedrop/main/docs/shapedrop.schema.json"

// draft is a file being written. It is text and not a YAML tree, since much of it is
// comments. A sentence starts with a capital, and a setting that is commented out does not.
type draft struct {
	strings.Builder
	indent string
	// taken holds the targets' names, in capitals.
	taken map[string]bool
}

func (d *draft) line(format string, args ...any) {
	d.WriteString(d.indent + fmt.Sprintf(format, args...) + "\n")
}

// File returns the text of shapedrop.yaml. Every address in it is a variable.
func (p Project) File() string {
	d := &draft{taken: map[string]bool{"CACHE": true}}
	d.line("# yaml-language-server: $schema=%s", schemaURL)
	d.line("# Keys are the names of flags. Commit this file, and keep secrets in variables.")
	d.line("dir: %s", value(p.Folder.Dir))
	for _, other := range p.Others {
		d.line("# There is also %s.", quote(other.Dir))
	}
	switch {
	case p.Folder.Tool == "":
		d.line("# Several tools fit that folder: name yours with the key tool.")
	case !p.Folder.Recognised:
		d.line("tool: %s", value(p.Folder.Tool))
	}
	// check reads the top of the file, and its empty database has no schema but public.
	tables := p.VersionTables()
	onTop := p.Table != "" || len(tables) == 1 && strings.HasPrefix(tables[0], "public.")
	if onTop {
		d.table(tables)
	}
	database := cmp.Or(p.Database, new(Database))
	d.ignore(database.Programs)
	d.line("\nenvironments:\n  %s:", environment)
	d.indent = "    "
	// Not DATABASE_URL, which in a shell or a .env is often a developer's own database.
	d.line("db: ${PRODUCTION_URL}")
	if !onTop {
		d.table(tables)
	}
	d.electrics(database.Electrics)
	d.subscribers(database.Subscribers)
	d.readers(database.OtherSlots)
	d.webhook()
	return d.String()
}

func (d *draft) table(candidates []string) {
	if len(candidates) == 1 {
		d.line("table: %s", value(candidates[0]))
	} else if len(candidates) > 1 {
		d.line("# Say which of these is goose's version table, or every migration will seem pending.")
		for _, table := range candidates {
			d.line("# table: %s", value(table))
		}
	}
}

func (d *draft) electrics(instances []electric.Instance) {
	d.WriteString("\n")
	d.line("# Electric's own URL, not a CDN's or a proxy's. Its secret is read from ELECTRIC_SECRET.")
	if len(instances) == 0 {
		d.line("# electric:")
		d.line("#   electric: ${ELECTRIC_URL}")
		d.taken["ELECTRIC"] = true
		return
	}
	d.line("electric:")
	streams := map[string][]string{}
	for _, instance := range instances {
		id := instance.StreamID
		name := "electric"
		if id != "default" {
			name += "_" + cmp.Or(id, instance.Slot)
		} else if len(instances) == 1 {
			id = ""
		}
		name = d.name(name)
		d.line("  %s: ${%s_URL}", name, strings.ToUpper(name))
		for key, text := range map[string]string{"stream-id": id, "slot": instance.Slot, "publication": instance.Publication} {
			if text != "" {
				streams[key] = append(streams[key], name+": "+value(text))
			}
		}
	}
	for _, key := range []string{"stream-id", "slot", "publication"} {
		if streams[key] != nil {
			d.line("electric-%s:", key)
		}
		for _, item := range streams[key] {
			d.line("  %s", item)
		}
	}
}

func (d *draft) subscribers(slots []run.Slot) {
	d.WriteString("\n")
	d.line("# The database of each native subscriber, once, however many subscriptions it has.")
	if len(slots) == 0 {
		d.line("# subscriber:")
		d.line("#   replica: ${SUBSCRIBER_URL}")
		return
	}
	d.line("subscriber:")
	for _, slot := range slots {
		name := d.name(slot.Name)
		d.line("  %s: ${SUBSCRIBER_%s_URL} # It reads slot %s.", quote(name), strings.ToUpper(name), quote(slot.Name))
	}
}

// readers leaves each setting commented out, since a slot's name is only a hint of who reads it.
func (d *draft) readers(slots []run.Slot) {
	for _, kind := range []string{"zero", "powersync", "reader"} {
		var items []string
		for _, slot := range slots {
			if cmp.Or(slot.Kind, "reader") != kind {
				continue
			} else if items == nil {
				d.WriteString("\n")
			}
			if kind != "reader" {
				d.line("# Slot %s looks like %s's.", quote(slot.Name), readerNames[kind])
				items = []string{fmt.Sprintf("%s: ${%s_URL}", kind, strings.ToUpper(kind))}
				continue
			}
			unless := ""
			if slot.Kind == "" {
				unless = ", unless it is a native subscriber"
			}
			d.line("# The reader of slot %s (%s) goes here%s.", quote(slot.Name), quote(slot.Plugin), unless)
			items = append(items, "- "+value(slot.Name))
		}
		d.suggest(kind, items)
	}
}

func (d *draft) ignore(programs []Program) {
	if len(programs) == 0 {
		return
	}
	d.line("\n# Other programs keep tables here. To have those never marked, uncomment these.")
	items := map[string][]string{}
	for _, program := range programs {
		for _, rule := range program.Rules {
			key, name := setting(rule)
			items[key] = append(items[key], "- "+value(name)+" # "+program.Name)
		}
	}
	for _, key := range []string{"ignore-schema", "ignore-table"} {
		d.suggest(key, items[key])
	}
}

// suggest writes a key and its items, commented out, unless there are none.
func (d *draft) suggest(key string, items []string) {
	if len(items) > 0 {
		d.line("# %s:", key)
	}
	for _, item := range items {
		d.line("#   %s", item)
	}
}

func (d *draft) webhook() {
	d.WriteString("\n")
	d.line("# Any other holder of copies can be told by a webhook, signed with SHAPEDROP_WEBHOOK_SECRET.")
	d.line("# webhook:")
	d.line("#   cache: ${PURGE_URL}")
}

var notInName = regexp.MustCompile(`\W+`)

// name returns a name for a target that no other has, and that can be part of a variable's.
func (d *draft) name(wanted string) string {
	wanted = notInName.ReplaceAllString(wanted, "_")
	name := wanted
	for n := 2; d.taken[strings.ToUpper(name)]; n++ {
		name = fmt.Sprintf("%s_%d", wanted, n)
	}
	d.taken[strings.ToUpper(name)] = true
	return name
}

// value is text as a setting, in which nothing is taken for a variable.
func value(text string) string { return quote(strings.ReplaceAll(text, "${", "$${")) }

var plain = regexp.MustCompile(`^[\w./-]+$`)

// quote is text as a YAML string on one line, which is safe in a comment and on a terminal too.
func quote(text string) string {
	// The encoder knows which plain words would be read as something else, such as null or 010.
	if encoded, err := yaml.Marshal(text); err == nil && plain.MatchString(text) {
		return strings.TrimSpace(string(encoded))
	}
	// Go's escapes are all YAML's too.
	return strconv.Quote(text)
}
