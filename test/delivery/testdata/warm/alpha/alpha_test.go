package alpha

import (
	"testing"

	"github.com/envtest-gc/envtest-gc/test/delivery/testdata/warm/script"
)

func TestScript(t *testing.T) {
	script.Suite{Name: "alpha"}.Run(t)
}
