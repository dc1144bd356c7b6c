package tool

import (
	"fmt"
	"io/fs"
	"strings"

	"github.com/shapedrop/shapedrop/notify/internal/goosefile"
)

// maxFileSize bounds a migration or a dump, since each is held in memory.
const maxFileSize = 256 << 20

// Limited returns a folder that refuses to open a file of more than 256 MB.
func Limited(folder fs.FS) fs.FS { return limited{folder} }

type limited struct{ folder fs.FS }

func (l limited) Open(name string) (fs.File, error) {
	if info, err := fs.Stat(l.folder, name); err == nil && info.Size() > maxFileSize {
		return nil, fmt.Errorf("%s is over the limit of %d MB: leave its rows out", name, maxFileSize>>20)
	}
	return l.folder.Open(name)
}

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
