#!/usr/bin/env bash
# Moves every Kubernetes pin to a new version: k8s.io/kubernetes, its staging modules and etcd.
# A new minor version needs the controller-runtime that goes with it. envtestgc and envtestmgr are left
# alone, since each stays on its oldest controller-runtime. After a failure every file is as it was.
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
	if [[ $dir != examples ]]; then
		# tidy drops a staging module that nothing imports, which breaks "go list -m all" and editors.
		for module in $(staging_modules "$new"); do
			[[ -z $(requires "$dir/go.mod" "$module") ]] || continue
			echo "Keeping $module in $dir/go.mod; without a blank import, go mod tidy will drop it." >&2
			go -C "$dir" mod edit "-require=$module@$staging_version"
		done
		go -C "$dir" list -mod=mod -m all >/dev/null
	fi

	for pin in "${pins[@]}"; do
		chosen=$(requires "$dir/go.mod" "${pin%@*}")
		if [[ $pin == k8s.io/* && -n $chosen && $chosen != "${pin#*@}" ]]; then
			echo "$dir/go.mod needs ${pin%@*} $chosen: name a controller-runtime made for Kubernetes $version" >&2
			exit 1
		fi
	done
done

echo "Pinned Kubernetes $version. Run \"make test\", and look over these mentions of $previous:"
git grep -n -F "${previous#v}" -- ':!*go.mod' ':!*go.sum' || true
