package cli

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/envtest-gc/envtest-gc/internal/object"
)

const (
	kubeconfigFlag = "kubeconfig"
	standardInput  = "-"
	// endOfKubeconfig is YAML's end-of-document marker.
	endOfKubeconfig = "..."
)

func addKubeconfigFlag(fs *pflag.FlagSet) *string {
	return fs.String(kubeconfigFlag, "", "kubeconfig of the test server, or - for standard input (required: no other is ever used)")
}

// kubeconfig has a cluster and a current context.
type kubeconfig struct {
	*clientcmdapi.Config

	// name is for messages.
	name string
}

// readKubeconfig, unlike client-go's usual loader, never falls back to any other cluster.
func readKubeconfig(path string, stdin io.Reader) (k kubeconfig, err error) {
	switch path {
	case "":
		return k, errors.New("no cluster was named, and envtest-gc never guesses one: pass --kubeconfig FILE, or --kubeconfig - for standard input")
	case standardInput:
		k.name = "the kubeconfig on standard input"
		k.Config, err = decodeStream(stdin)
	default:
		k.name = "the kubeconfig " + object.Text(path)
		k.Config, err = decodeFile(path)
	}
	var unreadable *fs.PathError
	switch {
	case errors.As(err, &unreadable):
		return k, fmt.Errorf("cannot read %s (%w): pass the path of a kubeconfig file", k.name, unreadable.Err)
	case err != nil:
		return k, fmt.Errorf("%s is malformed (%.120s): pass a kubeconfig in YAML or JSON", k.name, object.Text(err.Error()))
	case len(k.Clusters) == 0:
		return k, fmt.Errorf("%s is empty or names no cluster: pass the test server's kubeconfig", k.name)
	case k.CurrentContext == "":
		return k, fmt.Errorf(`%s has no current-context: choose one with "kubectl config use-context"`, k.name)
	}
	return k, nil
}

// server returns the current context's server and namespace.
func (k kubeconfig) server() (config *rest.Config, namespace string, err error) {
	loader := clientcmd.NewNonInteractiveClientConfig(*k.Config, "", &clientcmd.ConfigOverrides{}, nil)
	if config, err = loader.ClientConfig(); err == nil {
		namespace, _, err = loader.Namespace()
	}
	if clientcmd.IsEmptyConfig(err) {
		err = fmt.Errorf("its context %q leads to no server", k.CurrentContext)
	}
	if err != nil {
		return nil, "", k.unusable(err)
	}
	return config, namespace, nil
}

func (k kubeconfig) unusable(err error) error {
	return fmt.Errorf("%s cannot be used (%s): correct it, or get a new one", k.name, object.Text(err.Error()))
}

func decodeFile(path string) (*clientcmdapi.Config, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	config, err := decodeKubeconfig(content)
	if err != nil {
		return nil, err
	}
	for _, cluster := range config.Clusters {
		cluster.LocationOfOrigin = path
	}
	for _, user := range config.AuthInfos {
		user.LocationOfOrigin = path
	}
	return config, clientcmd.ResolveLocalPaths(config)
}

// decodeStream reads up to the marker, since the stream may stay open.
func decodeStream(stream io.Reader) (*clientcmdapi.Config, error) {
	var content bytes.Buffer
	for lines := bufio.NewReader(transform.NewReader(stream, unicode.BOMOverride(transform.Nop))); ; {
		line, err := lines.ReadString('\n')
		if strings.TrimRight(line, " \t\r\n") != endOfKubeconfig {
			content.WriteString(line)
			if err == nil {
				continue
			}
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		return decodeKubeconfig(content.Bytes())
	}
}

// decodeKubeconfig reads the first document that is not empty. client-go reads the very first,
// and so finds nothing after two "---" lines, as a template leaves them.
func decodeKubeconfig(content []byte) (*clientcmdapi.Config, error) {
	for documents := yaml.NewDecoder(bytes.NewReader(content)); ; {
		var document yaml.Node
		if err := documents.Decode(&document); errors.Is(err, io.EOF) {
			return clientcmdapi.NewConfig(), nil
		} else if err != nil {
			return nil, err
		}
		if document.Content[0].ShortTag() == "!!null" {
			continue
		}
		alone, err := yaml.Marshal(&document)
		if err != nil {
			return nil, err
		}
		return clientcmd.Load(alone)
	}
}
