package envtestgc

import (
	"errors"
	"net/http"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// kubeconfigOf returns config as the child reads it from its standard input.
func kubeconfigOf(config *rest.Config) ([]byte, error) {
	if config.Transport != nil || config.Dial != nil {
		return nil, errors.New("a rest.Config with its own Transport or Dial cannot be given to another process: pass one with a host and credentials only")
	}
	config = rest.CopyConfig(config)
	if err := rest.LoadTLSFiles(config); err != nil {
		return nil, err
	}
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	cluster := &clientcmdapi.Cluster{
		Server:                   server.String(),
		TLSServerName:            config.ServerName,
		InsecureSkipTLSVerify:    config.Insecure,
		CertificateAuthorityData: config.CAData,
	}
	if config.Proxy != nil {
		proxy, err := config.Proxy(&http.Request{URL: server})
		if err != nil {
			return nil, err
		}
		if proxy != nil {
			cluster.ProxyURL = proxy.String()
		}
	}
	kubeconfig, err := clientcmd.Write(clientcmdapi.Config{
		CurrentContext: binaryName,
		Contexts:       map[string]*clientcmdapi.Context{binaryName: {Cluster: binaryName, AuthInfo: binaryName}},
		Clusters:       map[string]*clientcmdapi.Cluster{binaryName: cluster},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{binaryName: {
			ClientCertificateData: config.CertData,
			ClientKeyData:         config.KeyData,
			Token:                 config.BearerToken,
			TokenFile:             config.BearerTokenFile,
			Username:              config.Username,
			Password:              config.Password,
			Impersonate:           config.Impersonate.UserName,
			ImpersonateGroups:     config.Impersonate.Groups,
			AuthProvider:          config.AuthProvider,
			Exec:                  config.ExecProvider,
		}},
	})
	return append(kubeconfig, "...\n"...), err
}
