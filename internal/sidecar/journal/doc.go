// Package journal remembers what the sidecar did to which object and why, and
// logs each action. It reads the actions off the controllers' writes, so a
// controller supplies at most their reasons.
package journal
