package wrap

import (
	"crypto/x509"
	"testing"

	. "github.com/onsi/gomega"
	certutil "k8s.io/client-go/util/cert"
)

func TestTheSidecarTrustsTheCAWhereTheServersFileHasIt(t *testing.T) {
	g := NewWithT(t)
	newChain := func() (serving, ca *x509.Certificate) {
		file, _, err := certutil.GenerateSelfSignedCertKey("localhost", nil, nil)
		g.Expect(err).NotTo(HaveOccurred())
		chain, err := certutil.ParseCertsPEM(file)
		g.Expect(err).NotTo(HaveOccurred())
		return chain[0], chain[1]
	}
	trusted := func(chain ...*x509.Certificate) ([]*x509.Certificate, error) {
		config, err := assignment{}.config(chain)
		g.Expect(err).NotTo(HaveOccurred())
		return certutil.ParseCertsPEM(config.CAData)
	}
	serving, ca := newChain()
	_, stranger := newChain()

	g.Expect(trusted(serving, ca)).To(ConsistOf(ca))
	g.Expect(trusted(serving)).To(ConsistOf(serving))
	g.Expect(trusted(serving, stranger)).To(ContainElement(serving))
}
