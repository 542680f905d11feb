package wrap

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"os"
	"slices"
	"time"

	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// credentials are a client certificate and its key, in PEM. The key never reaches the disk.
type credentials struct{ Cert, Key []byte }

// trustNewClient makes an administrator's self-signed certificate, and writes a bundle that holds
// it after the suite's own client CAs, if it has any.
func trustNewClient(suiteCAFile, bundleFile string) (credentials, error) {
	var suiteCAs []byte
	if suiteCAFile != "" {
		var err error
		if suiteCAs, err = os.ReadFile(suiteCAFile); err != nil {
			return credentials{}, err
		}
	}
	c, err := newAdmin()
	if err != nil {
		return credentials{}, err
	}
	return c, os.WriteFile(bundleFile, slices.Concat(suiteCAs, []byte("\n"), c.Cert), 0o600)
}

func newAdmin() (credentials, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return credentials{}, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "envtest-gc", Organization: []string{"system:masters"}},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().AddDate(1, 0, 0),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return credentials{}, err
	}
	var c credentials
	if c.Cert, err = certutil.EncodeCertificates(&x509.Certificate{Raw: der}); err != nil {
		return credentials{}, err
	}
	c.Key, err = keyutil.MarshalPrivateKeyToPEM(key)
	return c, err
}
