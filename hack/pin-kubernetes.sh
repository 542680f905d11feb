#!/usr/bin/env bash
# Moves every Kubernetes pin to a new version: k8s.io/kubernetes, its staging modules and etcd.
# A new minor version needs the controller-runtime that goes with it. envtestgc is left alone,
# since it stays on the oldest controller-runtime. After a failure every file is as it was.
set -euo pipefail
cd "$(dirname "$0")/.."

version=${1:-} controller_runtime=${2:-}
if [[ ! $version =~ ^v1\.[0-9]+\.[0-9]+(-[a-z]+\.[0-9]+)?$ ]]; then
	echo "usage: hack/pin-kubernetes.sh v1.MINOR.PATCH [CONTROLLER-RUNTIME-VERSION]" >&2
	exit 1
fi
modules=(. test examples)
staging_version=v0.${version#v1.}

upstream_go_mod() { go list -m -f '{{.GoMod}}' "k8s.io/kubernetes@$1"; }
staging_modules() { awk '$2 == "=>" && $3 ~ /^\.\/staging\// { print $1 }' "$1"; }
requires() { awk -v module="$2" '$1 == module && $2 ~ /^v/ { print $2 }' "$1"; }

previous=$(requires go.mod k8s.io/kubernetes)
old=$(upstream_go_mod "$previous")
new=$(upstream_go_mod "$version")

backup=$(mktemp)
tar -cf "$backup" {.,test,examples}/go.{mod,sum}
trap '[[ $? == 0 ]] || tar -xmf "$backup"; rm "$backup"' EXIT

pins=("k8s.io/kubernetes@$version" "go.etcd.io/etcd/server/v3@$(requires "$new" go.etcd.io/etcd/server/v3)")
for module in $(staging_modules "$new"); do pins+=("$module@$staging_version"); done
[[ -z $controller_runtime ]] || pins+=("sigs.k8s.io/controller-runtime@$controller_runtime")

for dir in "${modules[@]}"; do
	edits=()
	for module in $(staging_modules "$old"); do edits+=("-droprequire=$module"); done
	for pin in "${pins[@]}"; do edits+=("-require=$pin"); done
	# examples does not import k8s.io/kubernetes, which would bring its v0.0.0 requirements.
	[[ $dir != examples ]] || edits+=(-droprequire=k8s.io/kubernetes)
	go -C "$dir" mod edit "${edits[@]}"
	go -C "$dir" mod tidy

	for pin in "${pins[@]}"; do
		chosen=$(requires "$dir/go.mod" "${pin%@*}")
		if [[ $pin == k8s.io/* && -n $chosen && $chosen != "${pin#*@}" ]]; then
			echo "$dir/go.mod needs ${pin%@*} $chosen: name a controller-runtime made for Kubernetes $version" >&2
			exit 1
		fi
	done
	if ! go -C "$dir" list -m all >/dev/null; then
		echo "go mod tidy dropped a staging module from $dir/go.mod: add a blank import of it to the pins.go there" >&2
		exit 1
	fi
done

echo "Pinned Kubernetes $version. Run \"make test\", and look over these mentions of $previous:"
git grep -n -F "${previous#v}" -- ':!*go.mod' ':!*go.sum' || true
