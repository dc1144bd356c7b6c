//go:build unix

package commands_test

import (
	"bytes"
	"net"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

func TestExecInterruptedBeforeItsCommandReportsNothingOfIt(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	// exec asks this server, which never answers, whether it is the watched one.
	silent, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	var output bytes.Buffer
	command := exec.CommandContext(t.Context(), "shapedrop", "exec", "--json", "--env", "none", "--db", db.URL, "--", "true")
	command.Env = append(os.Environ(), "DATABASE_URL=postgres://app@"+silent.Addr().String()+"/other")
	command.Stdout, command.Stderr = &output, &output
	require.NoError(t, command.Start())
	asked, err := silent.Accept()
	require.NoError(t, err)
	defer asked.Close()

	require.NoError(t, command.Process.Signal(os.Interrupt))

	require.Error(t, command.Wait())
	require.Contains(t, output.String(), `"confirmed": false`)
	require.NotContains(t, output.String(), "catalog")
}
