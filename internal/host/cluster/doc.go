// Package cluster starts a disposable local cluster: envtest's control plane, CRDs from files as
// people keep them, the sidecar and a kubeconfig. A reaper ends the control plane and removes the
// files.
package cluster
