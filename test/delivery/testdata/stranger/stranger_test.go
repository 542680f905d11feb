// Package stranger is a suite of webhooks that has never heard of envtest-gc.
package stranger

import (
	"fmt"
	"io"
	"os"
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/envtest-gc/envtest-gc/test/delivery/testdata/guard"
)

func TestServesUntilItsInputEnds(t *testing.T) {
	g, env := NewWithT(t), &envtest.Environment{WebhookInstallOptions: guard.Options()}
	g.Expect(env.Start()).Error().To(Succeed())
	g.Expect(guard.Serve(t.Context(), env)).To(Succeed())
	fmt.Println("serving")
	g.Expect(io.ReadAll(os.Stdin)).To(BeEmpty())
	g.Expect(env.Stop()).To(Succeed())
}
