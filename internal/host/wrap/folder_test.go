package wrap

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/envtest-gc/envtest-gc/pkg/launcher"
)

func TestTheSameFlagsGiveTheFolderThatTheyAlwaysHave(t *testing.T) {
	const released = "wrap-48f4fb32"
	g := NewWithT(t)
	s := settings{Sidecar: launcher.Options{Controllers: []string{"default", "job"}, ConcurrentGCSyncs: 20, ServerTimeout: 20 * time.Second}}

	g.Expect(s.folderName()).To(Equal(released))
	s.Sidecar.FinishPods = true
	g.Expect(s.folderName()).NotTo(Equal(released))
}
