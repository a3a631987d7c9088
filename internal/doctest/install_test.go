//go:build unix

package doctest

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafkatest"
)

var install = flag.Bool("install", false, "install the committed module as the README says, which downloads its dependencies")

func TestTheReadmesProgramRunsInAnEmptyModule(t *testing.T) {
	if !*install {
		t.Skip("needs git and a module proxy: go test ./internal/doctest -install")
	}
	readme := files(t, ".md")[root+"/README.md"]
	_, section, _ := strings.Cut(readme, "\n## Install\n")
	section, _, _ = strings.Cut(section, "\n## ")
	ways := blocks(section, "sh")
	require.Len(t, ways, 2)
	checkout, err := filepath.Abs(root)
	require.NoError(t, err)

	for i, name := range []string{"from a git URL", "from a module zip"} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			require.NoError(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte(blocks(section, "go")[0]), 0o600))
			build := exec.Command("bash", "-euc", "go mod init example.test/billing\n"+ways[i]+"go build -o billing")
			build.Dir, build.Env = dir, append(os.Environ(), "WEIR="+checkout, "TMPDIR="+t.TempDir())
			out, err := build.CombinedOutput()
			require.NoError(t, err, "%s", out)
			runProgram(t, filepath.Join(dir, "billing"))
		})
	}
}

func runProgram(t *testing.T, path string) {
	c := kafkatest.Fake(t)
	orders, receipts, dead := c.NamedTopic("orders", 1), c.NamedTopic("receipts", 1), c.NamedTopic("orders.dlq", 1)
	c.Produce(&kgo.Record{Topic: orders, Value: []byte(`{"customer":"a"}`)}, &kgo.Record{Topic: orders, Value: []byte("not JSON")})
	program := exec.CommandContext(t.Context(), path, c.Addrs...)
	require.NoError(t, program.Start())
	kafkatest.Eventually(t, "both records are dealt with", func() bool { return c.Ends(receipts)[0]+c.Ends(dead)[0] == 2 })
	require.NoError(t, program.Process.Signal(syscall.SIGTERM))
	require.NoError(t, program.Wait())
	require.JSONEq(t, `{"customer":"a","paid":true}`, string(c.Read(receipts)[0].Value))
	c.AwaitNoLag("billing", orders)
}
