//go:build tools

package completion_test

import "testing"

func TestFish(t *testing.T) {
	testShell(t, "fish", `source ~/script; complete --do-complete "$LINE"`)
}

// zsh completes only at a terminal, so this replaces the two functions through
// which the script offers words.
func TestZsh(t *testing.T) {
	testShell(t, "zsh", `
		autoload -U compinit; compinit -u -D; source ~/script
		_files() { }
		_describe() { print -rl -- ${(M)${${(P)2}%%:*}:#$words[CURRENT]*} }
		words=(${=LINE}); CURRENT=$#words
		$_comps[shapedrop]`)
}
