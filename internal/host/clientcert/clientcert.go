// Package clientcert makes the self-signed client certificate by which up and wrap become an
// administrator of the server that they start.
package clientcert

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"time"

	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// Credentials are a client certificate and its key, in PEM.
type Credentials struct{ Cert, Key []byte }

// NewAdmin makes credentials for a member of system:masters. A server accepts them if Cert is in
// its --client-ca-file.
func NewAdmin(user string) (Credentials, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Credentials{}, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: user, Organization: []string{"system:masters"}},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().AddDate(1, 0, 0),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return Credentials{}, err
	}
	var c Credentials
	if c.Cert, err = certutil.EncodeCertificates(&x509.Certificate{Raw: der}); err != nil {
		return Credentials{}, err
	}
	c.Key, err = keyutil.MarshalPrivateKeyToPEM(key)
	return c, err
}
