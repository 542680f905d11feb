package untidy

import (
	"testing"

	"github.com/envtest-gc/envtest-gc/test/delivery/testdata/warm/script"
)

func TestScript(t *testing.T) {
	script.Suite{Name: "untidy", Webhook: true, Untidy: true}.Run(t)
}
