package zero

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

func TestParseWatermark(t *testing.T) {
	for watermark, want := range map[string]struct {
		position pg.LSN
		beyond   bool
	}{"00": {0, false}, "0z": {35, false}, "110": {36, false}, "110.01": {36, true}, "c3w5e11264sgsf": {1<<64 - 1, false}} {
		position, beyond, err := parseWatermark(watermark)
		require.NoError(t, err, watermark)
		require.Equal(t, want.position, position, watermark)
		require.Equal(t, want.beyond, beyond, watermark)
	}
	for _, watermark := range []string{"", "0", "10", "011", "0/16B3748", "1-1", "c3w5e11264sgsg", ".01"} {
		_, _, err := parseWatermark(watermark)
		require.Error(t, err, watermark)
	}
}
