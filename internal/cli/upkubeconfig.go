package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/envtest-gc/envtest-gc/internal/host/cluster"
)

const upKubeconfigAdvice = `pass --kubeconfig FILE, or paste the line that "envtest-gc up" printed`

// addUpKubeconfigFlag is addKubeconfigFlag for a command that can do without it under up.
func addUpKubeconfigFlag(cmd *cobra.Command) {
	cmd.Flags().String(kubeconfigFlag, "", "the `path` of the test server's kubeconfig, or - for standard input (default: $KUBECONFIG, if up wrote it)")
}

// chosenKubeconfig reads the kubeconfig that the flag names, or else up's. $KUBECONFIG may as well
// lead to a real cluster, which must get no request and no credential plugin run for it.
func chosenKubeconfig(cmd *cobra.Command) (kubeconfig, error) {
	if flag := cmd.Flags().Lookup(kubeconfigFlag); flag.Changed {
		return readKubeconfig(flag.Value.String(), cmd.InOrStdin())
	}
	// Of a list, kubectl takes the first file's context too.
	path := cmp.Or(filepath.SplitList(os.Getenv(clientcmd.RecommendedConfigPathEnvVar))...)
	switch {
	case path == "" || path == standardInput:
		return kubeconfig{}, errors.New("no cluster was named, and envtest-gc never guesses one: " + upKubeconfigAdvice)
	case sameFile(path, clientcmd.RecommendedHomeFile):
		return kubeconfig{}, errors.New("$KUBECONFIG names ~/.kube/config, which envtest-gc never reads unasked: " + upKubeconfigAdvice)
	}
	if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) {
		return kubeconfig{}, fmt.Errorf("$KUBECONFIG names %q, which does not exist, so its cluster has ended or is not yet ready: %s", path, upKubeconfigAdvice)
	}
	k, err := readKubeconfig(path, nil)
	if err == nil && k.CurrentContext != cluster.ContextName {
		err = fmt.Errorf("$KUBECONFIG names %q, whose current context %q is not up's: %s", path, k.CurrentContext, upKubeconfigAdvice)
	}
	return k, err
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}
