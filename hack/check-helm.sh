#!/usr/bin/env bash
# Takes hack/chart through its life with conda-forge's Helm and kubectl, which it fetches once.
#   bin/envtest-gc up --controllers=cluster --finish-pods -- hack/check-helm.sh bin/envtest-gc
set -euo pipefail
envtest_gc=${1:?usage: envtest-gc up --controllers=cluster --finish-pods -- hack/check-helm.sh PATH-OF-ENVTEST-GC}
: "${KUBECONFIG:?run this under \"envtest-gc up\"}"
chart=$(dirname "$0")/chart

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/envtest-gc/conda-helm
[ -x "$prefix/bin/helm" ] || micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge kubernetes-helm kubernetes-client

gc() { "$envtest_gc" "$@"; }
helm() { "$prefix/bin/helm" --namespace shop "$@" --timeout 1m; }
kubectl() { "$prefix/bin/kubectl" --namespace shop "$@"; }

# expect WHAT WANTED COMMAND... settles, and compares the command's output.
expect() {
	gc settle >/dev/null
	local got
	got=$("${@:3}")
	echo "$1: $got"
	[[ $got == *"$2"* ]] || { echo "expected: $2" >&2 && exit 1; }
}

gc settle >/dev/null # Fails on a cluster with no sidecar, before anything is changed there.
kubectl create namespace shop
gc settle >/dev/null
mark=$(gc scope)

if helm install broken "$chart" --set hookExitCode=1; then
	echo "expected the hook to fail" >&2 && exit 1
fi
helm uninstall broken

helm install shop "$chart" --wait
expect claims 'Bound Bound' kubectl get pvc -o 'jsonpath={.items[*].status.phase}'
expect endpoints 'true true' kubectl get endpointslices -o 'jsonpath={.items[*].endpoints[*].conditions.ready}'
helm test shop

helm upgrade shop "$chart" --wait --set image=shop:2
expect images 'shop:2 shop:2' kubectl get pods -o 'jsonpath={.items[*].status.containerStatuses[*].image}'

# The one Node leaves an evicted Pod nowhere to go, so the budget lets one go at a time.
drain() { kubectl drain envtest-gc --pod-selector "statefulset.kubernetes.io/pod-name=$1" --timeout "$2"; }
drain db-0 1m
if drain db-1 1s; then
	echo "expected the budget to refuse" >&2 && exit 1
fi
expect explanation 'allows no eviction' gc explain
kubectl uncordon envtest-gc
gc settle >/dev/null
drain db-1 1m
kubectl uncordon envtest-gc
expect Pods 'Running Running' kubectl get pods -o 'jsonpath={.items[*].status.phase}'

helm uninstall shop --wait
gc leaks --scope "$mark"
