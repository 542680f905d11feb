// This is a package apart, so that the README's test can lean on nothing here.
package quickstart_test

import (
	"os"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

func TestTheReadmeOpensWithTheWholeTest(t *testing.T) {
	g := NewWithT(t)
	readme, err := os.ReadFile("../../README.md")
	g.Expect(err).To(Succeed())
	test, err := os.ReadFile("quickstart_test.go")
	g.Expect(err).To(Succeed())

	_, block, _ := strings.Cut(string(readme), "```")
	block, _, _ = strings.Cut(block, "```")

	g.Expect(block).To(Equal("go\n"+string(test)), "the README's first block must be quickstart_test.go")
}
