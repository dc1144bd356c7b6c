package electric

// PollsHeld lets a test wait until the Target has seen a poll end.
func (t *Target) PollsHeld() int { return t.pollsHeld() }
