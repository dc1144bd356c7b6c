package migrate

import (
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

func FuzzSource(f *testing.F) {
	for _, seed := range []string{
		"", "-- +goose Up\nSELECT 1;\n-- +goose Down\nSELECT 2;\n", "\xff\xfe-\x00-\x00", "\ufeff-- +goose Up\r\nSELECT 1",
		"-- +goose Up\n-- +goose ENVSUB ON\n-- +goose StatementBegin\nSELECT '${HOME}';\n-- +goose StatementEnd\n",
	} {
		f.Add([]byte(seed), "SELECT\n1;")
	}
	f.Fuzz(func(t *testing.T, data []byte, statement string) {
		file := File{Version: 1, Name: "1_x.sql"}
		fsys := fstest.MapFS{file.Name: {Data: data}}
		if _, err := Validate(t.Context(), fsys, file); err != nil {
			require.True(t, strings.HasPrefix(err.Error(), file.Name+":"), err)
		}
		up, err := readSource(fsys, file.Name, false)
		if err != nil {
			return
		}
		down, err := readSource(fsys, file.Name, true)
		require.NoError(t, err)
		require.Len(t, down.lines, len(up.lines), "a line has moved")
		for i := range up.lines {
			require.True(t, up.lines[i] == down.lines[i] || up.lines[i] == "" || down.lines[i] == "")
		}
		for range 3 {
			if line := up.locate(statement); line != 0 {
				require.True(t, isCode(up.lines[line-1]))
			}
		}
	})
}
