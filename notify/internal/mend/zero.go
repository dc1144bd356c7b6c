package mend

// ForZero returns Zero's levers. eventTriggers says whether its own are installed.
func ForZero(eventTriggers bool) Levers {
	if !eventTriggers {
		return Levers{Values: Restream, WholeRow: Nothing}
	}
	return Levers{Constrained: Nothing, Added: Nothing, Filled: Restream, Values: Restream, WholeRow: Nothing}
}
