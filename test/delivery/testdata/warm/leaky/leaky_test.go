package leaky

import (
	"testing"

	"github.com/envtest-gc/envtest-gc/test/delivery/testdata/warm/script"
)

func TestScript(t *testing.T) {
	script.Suite{Name: "leaky", Leaky: true}.Run(t)
}
