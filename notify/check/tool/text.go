package tool

import (
	"fmt"
	"io/fs"
	"strings"

	"github.com/shapedrop/shapedrop/notify/internal/goosefile"
)

// readText reads a file for a tool that takes UTF-8 alone. A byte order mark is dropped.
func readText(folder fs.FS, name string) (string, error) {
	data, err := fs.ReadFile(folder, name)
	if err != nil {
		return "", err
	}
	// UTF-16 and UTF-32 spell every ASCII character with a NUL.
	if strings.Contains(string(data), "\x00") {
		return "", fmt.Errorf("%s is in another encoding than UTF-8, such as UTF-16: save it as UTF-8", name)
	}
	return goosefile.Decode(data)
}
