// Package activity knows whether the controllers have anything left to do. It
// counts the items in upstream's private work queues, through client-go's
// metrics hook, together with work that the sidecar's own code announces.
//
// Keep its imports to workqueue and the standard library: Go then initialises
// it before component-base and controller-runtime, which want the same hook.
package activity
