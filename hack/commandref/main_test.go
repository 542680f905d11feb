package main

import (
	"os"
	"testing"

	. "github.com/onsi/gomega"
)

func TestReferenceIsCurrent(t *testing.T) {
	NewWithT(t).Expect(os.ReadFile("../../docs/commands.md")).
		To(BeEquivalentTo(reference()), `run "go run ./hack/commandref > docs/commands.md"`)
}
