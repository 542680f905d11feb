//go:build unix

package delivery

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// obliviousArgument makes this test binary play obliviousSuite.
const obliviousArgument = "oblivious-suite"

// obliviousSuite passes whatever its sidecar does. It starts a server with the given name=value
// flags, writes a kubeconfig, prints a line, and stops when it is sent one.
func obliviousSuite(kubeconfig string, serverFlags []string) (status int) {
	testEnv := &envtest.Environment{ControlPlaneStartTimeout: patience, ControlPlaneStopTimeout: patience}
	for _, flag := range serverFlags {
		name, value, _ := strings.Cut(flag, "=")
		testEnv.ControlPlane.GetAPIServer().Configure().Set(name, value)
	}
	_, err := testEnv.Start()
	if err == nil {
		err = os.WriteFile(kubeconfig, testEnv.KubeConfig, 0o600)
	}
	if err == nil {
		fmt.Println("started")
		_, _ = bufio.NewReader(os.Stdin).ReadString('\n')
		err = testEnv.Stop()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return carelessStatus
	}
	return 0
}

// suite is a running obliviousSuite.
type suite struct {
	*running

	kubeconfig string
	stdin      io.Closer
}

// startSuite runs obliviousSuite as the last arguments of a command.
func (u *user) startSuite(command []string, serverFlags ...string) *suite {
	u.t.Helper()
	s := &suite{kubeconfig: u.t.TempDir() + "/kubeconfig"}
	cmd := u.command(command[0], command[1:]...)
	cmd.Args = append(append(cmd.Args, os.Args[0], obliviousArgument, s.kubeconfig), serverFlags...)
	var err error
	s.stdin, err = cmd.StdinPipe()
	u.Expect(err).NotTo(HaveOccurred())
	s.running = u.start(cmd)
	return s
}

func (s *suite) end() result {
	_ = s.stdin.Close()
	return s.wait()
}
