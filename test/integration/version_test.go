package integration

import (
	"os"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	. "github.com/envtest-gc/envtest-gc/test/harness"
)

func TestStartRefusesABinaryOfAnotherVersion(t *testing.T) {
	f := given(t)
	// This one starts as any binary does, and its Lease is as a release left it that named no protocol.
	lease := &Object{Unstructured: &unstructured.Unstructured{}, Kind: Kind{APIVersion: "coordination.k8s.io/v1", Name: "Lease"}}
	lease.SetNamespace("kube-system")
	lease.SetName("envtest-gc")
	f.Patch(lease, `metadata: {annotations: {envtest-gc.io/protocol: null}}`)
	old := WriteFile(t, t.TempDir(), "envtest-gc", []byte("#!/bin/sh\necho envtest-gc ready\ncat >/dev/null\n"))
	f.Must(os.Chmod(old, 0o700))

	_, err := envtestgc.StartForConfig(f.Ctx, f.Config, envtestgc.WithBinary(old))

	f.Expect(err).To(MatchError(And(ContainSubstring(old+" is of another version"), ContainSubstring("go install"))))
}
