// Package delivery tests install, wrap and up through the built binary.
package delivery
