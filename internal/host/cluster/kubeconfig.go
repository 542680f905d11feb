package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

// ContextName is the current context of every kubeconfig that Start writes. The commands and the
// library know such a file by it.
const ContextName = "envtest-gc"

// checkNewFile refuses, before the slow start, a path that writeKubeconfig would.
func checkNewFile(path string) error {
	if _, err := os.Lstat(path); err == nil {
		return fmt.Errorf("%q exists, and up overwrites no file: remove it, or choose another --write-kubeconfig", path)
	}
	probe, err := os.CreateTemp(filepath.Dir(path), ".envtest-gc-")
	if err != nil {
		return cannotCreate(path, err)
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}

func writeKubeconfig(path string, config *rest.Config) error {
	content, err := clientcmd.Write(api.Config{
		Clusters: map[string]*api.Cluster{ContextName: {
			Server:                   config.Host,
			CertificateAuthorityData: config.CAData,
			TLSServerName:            serverName,
		}},
		AuthInfos:      map[string]*api.AuthInfo{ContextName: {ClientCertificateData: config.CertData, ClientKeyData: config.KeyData}},
		Contexts:       map[string]*api.Context{ContextName: {Cluster: ContextName, AuthInfo: ContextName}},
		CurrentContext: ContextName,
	})
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return cannotCreate(path, err)
	}
	_, err = file.Write(content)
	if err := errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

func cannotCreate(path string, err error) error {
	return fmt.Errorf("cannot create %q (%w): choose another --write-kubeconfig", path, errors.Unwrap(err))
}
