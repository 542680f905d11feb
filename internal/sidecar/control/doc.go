// Package control is how a running sidecar is asked things: an HTTP server on a
// free loopback port, the Lease that publishes its address and token, and the
// client that the commands use. docs/other-languages.md has the contract.
package control
