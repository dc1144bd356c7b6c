package catalog

import (
	"regexp"
	"strconv"
)

// limitedType matches, as format_type spells them, the types whose modifier only limits
// their values. That of character(n) also pads them.
var limitedType = regexp.MustCompile(`^(character varying|text|bit varying|numeric|timestamp|time)(?:\((\d+)(,-?\d+)?\))?( with(?:out)? time zone)?$`)

// Widens reports whether a change of type only lifts a limit, so that every value reads as
// it did. A longer integer does not count: it is another type to every client.
func Widens(from, to string) bool {
	old, now := limitedType.FindStringSubmatch(from), limitedType.FindStringSubmatch(to)
	if old == nil || now == nil {
		return false
	}
	const name, limit, scale, zone = 1, 2, 3, 4
	isText := func(name string) bool { return name == "text" || name == "character varying" }
	if old[zone] != now[zone] || old[name] != now[name] && (!isText(old[name]) || !isText(now[name])) {
		return false
	}
	oldLimit, _ := strconv.Atoi(old[limit])
	newLimit, _ := strconv.Atoi(now[limit])
	return now[limit] == "" || old[limit] != "" && newLimit >= oldLimit && old[scale] == now[scale]
}
