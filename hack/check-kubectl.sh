#!/usr/bin/env bash
# Shows the three --cascade modes with real kubectl. Run it under "up":
#   bin/envtest-gc up -- hack/check-kubectl.sh bin/envtest-gc
set -euo pipefail
envtest_gc=${1:?usage: envtest-gc up -- hack/check-kubectl.sh PATH-OF-ENVTEST-GC}
: "${KUBECONFIG:?run this under \"envtest-gc up\"}"

settle() { "$envtest_gc" settle --kubeconfig "$KUBECONFIG" >/dev/null; }
settle # Fails on a cluster with no sidecar, before anything is changed there.

# family NAMESPACE FINALIZERS makes the ConfigMaps "owner" and "child" in a new namespace.
family() {
	kubectl create namespace "$1" >/dev/null
	local uid
	uid=$(kubectl -n "$1" create configmap owner -o 'jsonpath={.metadata.uid}')
	kubectl -n "$1" create -f - >/dev/null <<-EOF
		{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "child", "finalizers": $2, "ownerReferences":
		[{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": "$uid", "blockOwnerDeletion": true}]}}
	EOF
}

# expect NAMESPACE LIST compares what is left, each as NAME(OWNER), with LIST.
expect() {
	settle
	local left
	left=$(kubectl -n "$1" get configmaps -o 'jsonpath={range .items[*]}{.metadata.name}({.metadata.ownerReferences[*].name}){end}')
	echo "--cascade=$1 leaves: ${left:-nothing}"
	[[ $left == "$2" ]] || { echo "expected: ${2:-nothing}" >&2 && exit 1; }
}

family background '[]'
kubectl -n background delete configmap owner --cascade=background
expect background ''

family orphan '[]'
kubectl -n orphan delete configmap owner --cascade=orphan --timeout=30s
expect orphan 'child()'

family foreground '["example.com/hold"]'
kubectl -n foreground delete configmap owner --cascade=foreground --wait=false
expect foreground 'child(owner)owner()'
kubectl -n foreground patch configmap child --type=merge -p '{"metadata": {"finalizers": null}}'
expect foreground ''
