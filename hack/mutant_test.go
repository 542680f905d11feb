//go:build unix

package hack

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

// "make mutation" is slow and seldom run, so a mutant would go stale unnoticed.
func TestEveryMutantStillApplies(t *testing.T) {
	g := NewWithT(t)
	t.Setenv("TMPDIR", t.TempDir())
	mutants, err := os.ReadDir("mutants")
	g.Expect(mutants, err).NotTo(BeEmpty())

	for _, mutant := range mutants {
		output, err := exec.Command("./mutant.sh", strings.TrimSuffix(mutant.Name(), ".diff")).CombinedOutput()
		if err != nil {
			t.Errorf("%s: %v\n%s", mutant.Name(), err, output)
		}
	}
}
