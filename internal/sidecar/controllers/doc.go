// Package controllers is the table of everything that the sidecar can run, and
// the grammar of --controllers. To add a controller, add an entry to table.go.
package controllers
