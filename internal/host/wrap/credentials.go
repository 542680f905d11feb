package wrap

import (
	"os"
	"slices"

	"github.com/envtest-gc/envtest-gc/internal/host/clientcert"
)

// trustNewClient makes an administrator's self-signed certificate, and writes a bundle that holds
// it after the suite's own client CAs, if it has any. The key never reaches the disk.
func trustNewClient(suiteCAFile, bundleFile string) (clientcert.Credentials, error) {
	var suiteCAs []byte
	if suiteCAFile != "" {
		var err error
		if suiteCAs, err = os.ReadFile(suiteCAFile); err != nil {
			return clientcert.Credentials{}, err
		}
	}
	c, err := clientcert.NewAdmin("envtest-gc")
	if err != nil {
		return clientcert.Credentials{}, err
	}
	return c, os.WriteFile(bundleFile, slices.Concat(suiteCAs, []byte("\n"), c.Cert), 0o600)
}
