// Package process holds what differs between operating systems about processes: listing them,
// replacing or detaching one, passing signals on, and spelling a variable for the user's shell.
// It imports no Kubernetes code, so that it compiles for every system in seconds.
package process
