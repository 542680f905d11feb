#!/usr/bin/env bash
# Runs an unedited suite under "wrap" with "ginkgo -p", and two copies of it with "go test -p". Then
# it runs the example operator with "ginkgo -p", where each process starts a sidecar of its own.
# Needs $KUBEBUILDER_ASSETS.
set -euo pipefail
envtest_gc=$(realpath "${1:?usage: hack/check-parallel.sh PATH-OF-ENVTEST-GC}")
cd "$(dirname "$0")/../test/delivery/testdata"

copy=$(mktemp -d copy-XXXXXX)
trap 'rm -rf "$copy"' EXIT
cp plain/*.go "$copy"

"$envtest_gc" wrap -- go test -p 2 -count=1 -vet=off ./plain "./$copy"
ginkgo=$(go list -m -f '{{.Path}}/ginkgo@{{.Version}}' github.com/onsi/ginkgo/v2)
"$envtest_gc" wrap -- go run "$ginkgo" --procs=2 --vet=off ./plain

TEST_ASSET_ENVTEST_GC=$envtest_gc go -C ../../../examples/operator run "$ginkgo" --procs=2 --vet=off ./internal/controller
