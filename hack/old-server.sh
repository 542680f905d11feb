#!/usr/bin/env bash
# Prints an assets folder that has conda-forge's kube-apiserver of the given
# version, such as 1.31.4, and the etcd that this version was released with.
# It fetches the one and builds the other only once.
set -euo pipefail

version=${1:?usage: hack/old-server.sh VERSION}
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/envtest-gc/conda-$version
[ -x "$prefix/bin/kube-apiserver" ] ||
	micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "kubernetes-server=$version" >&2

if [ ! -x "$prefix/bin/etcd" ]; then
	etcd=$("$prefix/bin/kubeadm" config images list --kubernetes-version="$version" | sed -n 's/.*etcd:\(.*\)-.*/\1/p')
	echo "Building etcd $etcd. This is done once, and takes about two minutes on two cores." >&2
	# etcd's go.mod has replace directives, which "go install" refuses.
	module=$(mktemp -d)
	trap 'rm -rf "$module"' EXIT
	cd "$module"
	go mod init old-etcd
	go mod edit -require="go.etcd.io/etcd/server/v3@v$etcd"
	CGO_ENABLED=0 go build -mod=mod -trimpath -o etcd go.etcd.io/etcd/server/v3
	mv etcd "$prefix/bin/etcd"
fi
echo "$prefix/bin"
