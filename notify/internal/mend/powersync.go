package mend

// ForPowerSync is for PowerSync. Under REPLICA IDENTITY FULL it knows a row by all of its
// values, so a row that is sent again with others would be a second row.
var ForPowerSync = Levers{Constrained: Nothing, Added: Nothing, Filled: Restream, Retyped: Restream, Values: Restream}
