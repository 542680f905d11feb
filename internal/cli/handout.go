package cli

import (
	"fmt"
	"net/url"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

func newKubeconfigCommand() *cobra.Command {
	var server string
	cmd := &cobra.Command{
		Use:   "kubeconfig [--server ADDRESS]",
		Short: "Print up's kubeconfig for a client at another address",
		Long: `Print a kubeconfig with its credentials inline, and its server replaced by --server.

A container cannot know on which port it was published, so this is how its kubeconfig gets
out. The one that "up" writes verifies TLS under any host name and port.`,
		Example: `  docker exec gc envtest-gc kubeconfig --server "$(docker port gc 6443)"`,
		Args:    atMostArgs(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			config, err := loadCurrentContext(cmd)
			if err != nil {
				return err
			}
			if cmd.Flags().Changed("server") {
				for _, cluster := range config.Clusters {
					if cluster.Server, err = serverURL(server); err != nil {
						return err
					}
				}
			}
			content, err := clientcmd.Write(*config)
			if err == nil {
				_, err = cmd.OutOrStdout().Write(content)
			}
			return err
		},
	}
	addUpKubeconfigFlag(cmd)
	cmd.Flags().StringVar(&server, "server", "", "the `address` at which the client reaches the server, as HOST:PORT or https://HOST:PORT")
	return cmd
}

func loadCurrentContext(cmd *cobra.Command) (*api.Config, error) {
	k, err := chosenKubeconfig(cmd)
	if err != nil {
		return nil, err
	}
	if err = api.MinifyConfig(k.Config); err == nil {
		err = api.FlattenConfig(k.Config)
	}
	if err != nil {
		return nil, k.unusable(err)
	}
	return k.Config, nil
}

func serverURL(address string) (string, error) {
	// "docker port" prints a line for IPv4, then one for IPv6.
	first, _, _ := strings.Cut(strings.TrimSpace(address), "\n")
	hostPort := strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(first), "https://"), "/")
	u, err := url.Parse("https://" + hostPort)
	if err != nil || u.Host != hostPort || u.Hostname() == "" || u.Port() == "" {
		return "", fmt.Errorf("--server %q is not HOST:PORT: give the published address, such as 127.0.0.1:6443", address)
	}
	if u.Hostname() == "0.0.0.0" { // Published on every address, and not one that Windows can dial.
		u.Host = "127.0.0.1:" + u.Port()
	}
	return u.String(), nil
}
