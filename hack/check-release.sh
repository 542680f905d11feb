#!/usr/bin/env bash
# Uses the last commit from outside the checkout, in a module on an old controller-runtime:
# "go get" and "go install" through a local git URL, and a release archive for this machine.
# Needs goreleaser, and $KUBEBUILDER_ASSETS or the time to build a control plane.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD module=github.com/envtest-gc/envtest-gc
control_plane=$(realpath "${KUBEBUILDER_ASSETS:-$(hack/control-plane.sh)}")
oldest=$(go -C envtestgc list -m -f '{{.Version}}' sigs.k8s.io/controller-runtime)
# The module cache never forgets a version, so each commit gets its own.
version=v0.0.0-check.g$(git rev-parse --short=12 HEAD)
work=$(mktemp -d)
trap 'chmod -R u+w "$work" && rm -rf "$work"' EXIT

git clone --quiet "$root" "$work/repository"
git -C "$work/repository" tag "$version"
git -C "$work/repository" tag "envtestgc/$version"
export GOPRIVATE=github.com/envtest-gc GIT_ALLOW_PROTOCOL=file GIT_CONFIG_COUNT=1 \
	GIT_CONFIG_KEY_0="url.file://$work/repository.insteadOf" GIT_CONFIG_VALUE_0="https://$module"

echo "== go get, beside controller-runtime $oldest"
mkdir "$work/operator" && cd "$work/operator"
go mod init example.com/operator
echo 'package operator; import _ "sigs.k8s.io/controller-runtime/pkg/envtest"' >operator.go
go mod edit -require="sigs.k8s.io/controller-runtime@$oldest"
go mod tidy
kubernetes_modules() { go list -m all | grep -E '^(sigs\.)?k8s\.io/'; }
before=$(kubernetes_modules)
cp "$root/test/delivery/testdata/consumer/consumer_test.go" .
go get "$module/envtestgc@$version"
go mod tidy
diff <(echo "$before") <(kubernetes_modules)
echo "none of its $(wc -l <<<"$before") Kubernetes modules changed"

# main_job BINARY installs it in a read-only folder, as setup-envtest makes, and runs the suite.
main_job() {
	local assets
	assets=$(mktemp -d "$work/envtest assets.XXXXXX")
	ln -s "$control_plane/etcd" "$control_plane/kube-apiserver" "$assets"
	chmod 0555 "$assets"
	"$1" version | grep -F "${version#v}"
	"$1" install "$assets"
	env -u TEST_ASSET_ENVTEST_GC KUBEBUILDER_ASSETS="$assets" go -C "$work/operator" test -count=1 -vet=off .
}

echo "== go install"
GOBIN=$work/gobin go install "$module/cmd/envtest-gc@$version"
main_job "$work/gobin/envtest-gc"

echo "== release archive"
cd "$work/repository"
sed -e "s/goos: \[.*/goos: [$(go env GOOS)]/" -e "s/goarch: \[.*/goarch: [$(go env GOARCH)]/" .goreleaser.yaml >"$work/goreleaser.yaml"
# goreleaser takes the project's name from the remote, and with --skip=publish does not call it.
unset GIT_CONFIG_COUNT
git remote set-url origin "https://$module"
goreleaser check
GORELEASER_CURRENT_TAG=$version goreleaser release --skip=publish --config "$work/goreleaser.yaml"
(cd dist && shasum -a 256 --check checksums.txt)
mkdir "$work/archive"
tar -xzf dist/envtest-gc_*.tar.gz -C "$work/archive"
main_job "$work/archive/envtest-gc"

echo "== the same suite under wrap, with no binary installed"
env -u TEST_ASSET_ENVTEST_GC KUBEBUILDER_ASSETS="$control_plane" \
	"$work/archive/envtest-gc" wrap -- go -C "$work/operator" test -count=1 -vet=off .
