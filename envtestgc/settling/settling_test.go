package settling_test

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/envtest-gc/envtest-gc/envtestgc/settling"
)

// These need no server: a sidecar that is nil fails each Settle, which a failure then shows.
const triedToSettle = "the sidecar was never started"

// failures stands for a test, and keeps its last message.
type failures struct{ last any }

func (*failures) Helper()                        {}
func (f *failures) Fatalf(_ string, args ...any) { f.last = args[0] }

// Should this fail with a newer Gomega, one line reaches such suites, and the manual can say so.
func TestNewWithTSettlesOnlyIfItIsWrappedItself(t *testing.T) {
	g, original := NewWithT(t), Default
	defer func() { Default = original }()
	Default = settling.Gomega(Default, nil)
	var bare, wrapped failures

	NewWithT(&bare).Eventually(false).WithTimeout(0).Should(BeTrue())
	settling.Gomega(NewWithT(&wrapped), nil).Eventually(false).WithTimeout(0).Should(BeTrue())

	g.Expect(bare.last).To(And(ContainSubstring("to be true"), Not(ContainSubstring(triedToSettle))))
	g.Expect(wrapped.last).To(ContainSubstring(triedToSettle))
}

func TestOffHoldsForOneEventuallyAndItsWholeChain(t *testing.T) {
	g := NewWithT(t)
	var failed failures
	suite := settling.Gomega(NewWithT(&failed), nil)

	settling.Off(suite.Eventually(false)).WithTimeout(0).Should(BeTrue(), "of %d", 3)
	g.Expect(failed.last).To(And(ContainSubstring("of 3\n"), Not(ContainSubstring(triedToSettle))))

	suite.Eventually(false).WithTimeout(0).Should(BeTrue())
	g.Expect(failed.last).To(ContainSubstring(triedToSettle))
}

func TestOffTakesAnEventuallyThatWouldNotSettle(t *testing.T) {
	g, looks := NewWithT(t), 0

	settling.Off(g.Eventually(func() int { looks++; return looks })).Should(Equal(2))
}

func TestASecondMatcherIsStillRefused(t *testing.T) {
	g := settling.Gomega(NewWithT(t), nil)

	g.Expect(func() { g.Eventually(true).Should(BeTrue(), BeFalse()) }).To(PanicWith(ContainSubstring("GomegaMatcher")))
}
