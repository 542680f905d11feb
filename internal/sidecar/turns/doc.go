// Package turns lets suites share a warm cluster by having it one after another.
//
// A turn is one suite's, and lasts while any of its seats is held: a suite may
// have several processes, and each may start the library more than once. When it
// ends, however that happens, its pause ends and its webhooks go. Its other
// objects go when the next turn begins, so that a person can look at them first.
//
// A suite without the library cannot ask for a turn. It is known by the field
// manager of what it creates, and is called a stranger here.
package turns
