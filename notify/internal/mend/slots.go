package mend

import (
	"regexp"

	"github.com/shapedrop/shapedrop/notify/internal/electricdb"
)

// SlotKind is a kind of reader. But for Unknown, each is spelled as its target's flag is.
type SlotKind string

// The kinds of slot.
const (
	ElectricSlot  SlotKind = "electric"
	ZeroSlot      SlotKind = "zero"
	PowerSyncSlot SlotKind = "powersync"
	// ReaderSlot is known to be none of the others', and no native subscriber's.
	ReaderSlot SlotKind = "reader"
	// UnknownSlot may be a native subscriber's, or any other reader's.
	UnknownSlot SlotKind = ""
)

// slotNames are the names that these programs give their slots unless they are told otherwise.
var slotNames = []struct {
	kind    SlotKind
	pattern *regexp.Regexp
}{
	{ElectricSlot, regexp.MustCompile(`^` + electricdb.SlotPrefix)},
	{ZeroSlot, regexp.MustCompile(`^zero_\d`)},
	{PowerSyncSlot, regexp.MustCompile(`^powersync_\d+_[0-9a-f]{4}$`)},
	{ReaderSlot, regexp.MustCompile(`^(debezium|supabase_realtime_)`)},
}

// KindOfSlot tells from a logical slot's name and plugin what reads it. Postgres does not record that.
func KindOfSlot(name, plugin string) SlotKind {
	if plugin != "pgoutput" {
		return ReaderSlot
	}
	for _, known := range slotNames {
		if known.pattern.MatchString(name) {
			return known.kind
		}
	}
	return UnknownSlot
}
