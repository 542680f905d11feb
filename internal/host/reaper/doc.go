// Package reaper makes sure that nothing a command started outlives it, even if the command is
// killed. envtest puts etcd and kube-apiserver in process groups of their own and gives them no
// pipe to their parent, so they are known by a variable that every descendant inherits.
package reaper
