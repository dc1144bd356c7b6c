//go:build !unix

package child

import "os"

var forwarded = []os.Signal{os.Interrupt}

// fromTerminal is always true: a console sends Ctrl-C to every process on it.
func fromTerminal(os.Signal) bool { return true }
