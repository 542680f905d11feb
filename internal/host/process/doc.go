// Package process starts, finds and ends processes on every system: it replaces or detaches one,
// passes signals on, reaps what a command leaves running, and spells a variable or a command for the
// user's shell. It imports no Kubernetes code, so that it compiles for every system in seconds.
package process
