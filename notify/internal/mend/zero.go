package mend

// ForZero returns Zero's levers. eventTriggers says whether its own are installed. With them
// it follows a change to a table's definition, and never learns of one to its rows. Without
// them it follows nothing, and meets any other definition by copying every table afresh.
func ForZero(eventTriggers bool) Levers {
	if !eventTriggers {
		return Levers{WholeRow: Nothing, Values: Restream}
	}
	return Levers{
		Constrained: Nothing, Added: Nothing, WholeRow: Nothing, ColumnRenamed: Nothing, ColumnDropped: Nothing,
		Rekeyed: Nothing, Renamed: Nothing, Dropped: Nothing,
		Filled: Restream, Retyped: Restream, Values: Restream,
	}
}

// Include adds an effect that the markers do not show, and that a target has found for its own reader.
func (c *Change) Include(effect Effect, why string) { c.note(effect, "%s", why) }

// ExcludeAll takes away every effect.
func (c *Change) ExcludeAll() { clear(c.effects) }
