// Package assets deals with envtest's folder of binaries: it finds etcd and kube-apiserver as
// envtest does, and installs this binary beside them.
package assets
