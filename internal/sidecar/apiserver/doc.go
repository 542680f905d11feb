// Package apiserver owns the connection to the API server: waiting for it,
// checking that it is a cluster the sidecar may act on and can serve, and letting
// go of it the moment that it begins to shut down.
package apiserver
