package meter

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestBarOutlivesALowEstimate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var screen strings.Builder
		m := bar(&screen)
		for _, rows := range []int64{500, 1000, 3000} {
			m.Set("copying", rows, 1000)
			time.Sleep(time.Second)
		}
		m.Set("comparing", 3000, 1000)
		time.Sleep(time.Second)
		m.Close()
		require.Regexp(t, `copying +500 rows +50%`, screen.String())
		require.Regexp(t, `comparing +3000 rows +99%`, screen.String())
		require.Regexp(t, `\r +\r$`, screen.String(), "the bar is left on the screen")
	})
}

func TestALogGetsALineNowAndThen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		var said []string
		m := New(&log, func(line string) { said = append(said, line) })
		time.Sleep(time.Second)
		for _, rows := range []int64{0, 500, 3000} {
			m.Set("copying", rows, 1000)
			time.Sleep(5 * time.Second)
		}
		m.Close()
		require.Equal(t, []string{"copying", "copying: 500 of about 1000 rows", "copying: 3000 rows"}, said)
		require.Empty(t, log.String())
	})
}
