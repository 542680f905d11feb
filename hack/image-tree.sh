#!/usr/bin/env bash
# Builds the Docker image's whole file tree in DIR, for $GOOS and $GOARCH.
# $VERSION, if set, is what "envtest-gc version" reports.
set -euo pipefail

mkdir -p "${1:?usage: hack/image-tree.sh DIR}"
tree=$(cd "$1" && pwd)
cd "$(dirname "$0")/.."

# envtest's default folder, so that the image needs no variable to find its binaries.
bin=$tree/usr/local/kubebuilder/bin
umask 022
mkdir -p "$bin" "$tree/etc" "$tree/tmp"
chmod 1777 "$tree/tmp"
cp LICENSE "$tree/"
echo 'nonroot:x:65532:65532::/tmp:/sbin/nologin' >"$tree/etc/passwd"
echo 'nonroot:x:65532:' >"$tree/etc/group"

control_plane=$(hack/control-plane.sh)
cp "$control_plane/etcd" "$control_plane/kube-apiserver" "$bin/"
CGO_ENABLED=0 go build -trimpath -o "$bin/envtest-gc" \
	-ldflags "-s -w -X github.com/envtest-gc/envtest-gc/internal/cli.version=${VERSION:-}" ./cmd/envtest-gc
