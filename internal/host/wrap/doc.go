// Package wrap gives a sidecar to every envtest that a command starts, with no change to its code.
//
// A Folder holds this binary under the name kube-apiserver, which envtest is told to run. That
// stand-in adds a client certificate to those the server trusts, starts the sidecar, and turns into
// the real server, so that envtest's signals and the exit status need no relay. The sidecar ends
// when a pipe held by the server closes. envtest discards the output of both, so they write to a
// log, which wrap sums up at the end.
package wrap
