package wrap

import (
	"os"
	"slices"

	"github.com/envtest-gc/envtest-gc/internal/host/admin"
)

// trustNewClient makes an administrator's self-signed certificate, and writes a bundle that holds
// it after the suite's own client CAs, if it has any. The key never reaches the disk.
func trustNewClient(suiteCAFile, bundleFile string) (admin.Credentials, error) {
	var suiteCAs []byte
	if suiteCAFile != "" {
		var err error
		if suiteCAs, err = os.ReadFile(suiteCAFile); err != nil {
			return admin.Credentials{}, err
		}
	}
	c, err := admin.New("envtest-gc")
	if err != nil {
		return admin.Credentials{}, err
	}
	return c, os.WriteFile(bundleFile, slices.Concat(suiteCAs, []byte("\n"), c.Cert), 0o600)
}
