#!/usr/bin/env bash
# Prints an assets folder that has conda-forge's kube-apiserver of the given
# version, such as 1.31.4, beside the pinned etcd. It fetches it only once.
set -euo pipefail

version=${1:?usage: hack/old-server.sh VERSION}
pinned=$("$(dirname "$0")/control-plane.sh" etcd)
prefix=$(dirname "$pinned")/conda-$version
[ -x "$prefix/bin/kube-apiserver" ] ||
	micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "kubernetes-server=$version" >&2
ln -sf "$pinned/etcd" "$prefix/bin/etcd"
echo "$prefix/bin"
