// Package wrap gives a sidecar to every envtest that a command starts, with no change to its code.
//
// A Folder holds this binary under the name kube-apiserver, which envtest is told to run. That
// stand-in adds a client certificate to those the server trusts, and starts the sidecar and the real
// server. It passes envtest's signals on, and tells the sidecar through a pipe how the server ends.
// The sidecar watches etcd and the suite, and the stand-in watches the sidecar; if a part dies, they
// end the suite. envtest discards the output of both, so they write to a log, which wrap sums up.
package wrap
