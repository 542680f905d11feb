//go:build unix

package envtestgc

import "syscall"

// ownProcessGroup keeps Ctrl-C from the child, as envtest does for the servers: a suite still has to clean up.
func ownProcessGroup() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
