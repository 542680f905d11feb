#!/usr/bin/env bash
# Builds control-plane programs from the Go modules that test/go.mod pins, once,
# and prints the folder that has them.
#
#   hack/control-plane.sh [etcd] [kube-apiserver] [kube-controller-manager] [kube-scheduler]
#
# With no names it builds the first two. CONTROL_PLANE_DIR chooses the folder;
# GOOS and GOARCH choose the target.
set -euo pipefail
cd "$(dirname "$0")/../test"

export CGO_ENABLED=0
kubernetes=$(go list -m -f '{{.Version}}' k8s.io/kubernetes)
IFS=. read -r major minor _ <<<"${kubernetes#v}"
cache=${XDG_CACHE_HOME:-$HOME/.cache}/envtest-gc
folder=${CONTROL_PLANE_DIR:-$cache/$kubernetes-$(go env GOOS)-$(go env GOARCH)}
stamp=k8s.io/component-base/version
ldflags="-s -w -X $stamp.gitVersion=$kubernetes -X $stamp.gitMajor=$major -X $stamp.gitMinor=$minor"

[ $# -gt 0 ] || set -- etcd kube-apiserver
mkdir -p "$folder"
for name in "$@"; do
	case $name in
		etcd) package=go.etcd.io/etcd/server/v3 usual="about a minute" ;;
		kube-apiserver) package=k8s.io/kubernetes/cmd/$name usual="5 to 8 minutes" ;;
		kube-controller-manager | kube-scheduler) package=k8s.io/kubernetes/cmd/$name usual="2 to 3 minutes" ;;
		*)
			echo "unknown program \"$name\": choose from etcd, kube-apiserver, kube-controller-manager, kube-scheduler" >&2
			exit 1
			;;
	esac
	program=$folder/$name$(go env GOEXE)
	[ ! -x "$program" ] || continue

	echo "Building $name for Kubernetes $kubernetes into $folder. This is done once, and takes $usual on two cores." >&2
	SECONDS=0
	# An interrupted build must not leave something that looks finished.
	trap 'rm -f "$program.$$"' EXIT
	go build -trimpath -ldflags "$ldflags" -o "$program.$$" "$package"
	mv "$program.$$" "$program"
	echo "Built $name in $SECONDS s." >&2
done
echo "$folder"
