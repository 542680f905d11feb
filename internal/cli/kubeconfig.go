package cli

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/envtest-gc/envtest-gc/internal/object"
)

// endOfKubeconfig is YAML's end-of-document marker.
const endOfKubeconfig = "..."

func addKubeconfigFlag(fs *pflag.FlagSet) *string {
	return fs.String("kubeconfig", "", "kubeconfig of the test server, or - for standard input (required: no other is ever used)")
}

// loadKubeconfig returns the current context's server and namespace. Unlike
// client-go's usual loader, it never falls back to any other cluster.
func loadKubeconfig(path string, stdin io.Reader) (config *rest.Config, namespace string, err error) {
	if path == "" {
		return nil, "", errors.New("no cluster was named, and envtest-gc never guesses one: pass --kubeconfig FILE, or --kubeconfig - for standard input")
	}
	name := "the kubeconfig " + path
	if path == "-" {
		name = "the kubeconfig on standard input"
	}
	raw, err := readKubeconfig(path, stdin)
	var unreadable *fs.PathError
	switch {
	case errors.As(err, &unreadable):
		return nil, "", fmt.Errorf("cannot read %s (%w): pass the path of a kubeconfig file", name, unreadable.Err)
	case err != nil:
		return nil, "", fmt.Errorf("%s is malformed (%.120s): pass a kubeconfig in YAML or JSON", name, object.Text(err.Error()))
	case len(raw.Clusters) == 0:
		return nil, "", fmt.Errorf("%s is empty or names no cluster: pass the test server's kubeconfig", name)
	case raw.CurrentContext == "":
		return nil, "", fmt.Errorf(`%s has no current-context: choose one with "kubectl config use-context"`, name)
	}
	loader := clientcmd.NewNonInteractiveClientConfig(*raw, "", &clientcmd.ConfigOverrides{}, nil)
	if config, err = loader.ClientConfig(); err == nil {
		namespace, _, err = loader.Namespace()
	}
	if clientcmd.IsEmptyConfig(err) {
		err = fmt.Errorf("its context %q leads to no server", raw.CurrentContext)
	}
	if err != nil {
		return nil, "", fmt.Errorf("%s cannot be used (%s): correct it, or get a new one", name, object.Text(err.Error()))
	}
	return config, namespace, nil
}

func readKubeconfig(path string, stdin io.Reader) (*clientcmdapi.Config, error) {
	if path != "-" {
		raw, err := clientcmd.LoadFromFile(path)
		if err != nil {
			return nil, err
		}
		return raw, clientcmd.ResolveLocalPaths(raw)
	}
	var document bytes.Buffer
	for lines := bufio.NewReader(stdin); ; {
		line, err := lines.ReadString('\n')
		if strings.TrimRight(line, "\r\n") != endOfKubeconfig {
			document.WriteString(line)
			if err == nil {
				continue
			}
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		return clientcmd.Load(document.Bytes())
	}
}
