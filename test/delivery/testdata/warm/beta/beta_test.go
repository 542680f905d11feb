package beta

import (
	"testing"

	"github.com/envtest-gc/envtest-gc/test/delivery/testdata/warm/script"
)

func TestScript(t *testing.T) {
	script.Suite{Name: "beta", Webhook: true}.Run(t)
}
