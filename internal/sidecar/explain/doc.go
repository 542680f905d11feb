// Package explain answers "why is this still here?" and "where did it go?"
// from the mirror, the ledger of failed requests and the journal. An answer is
// a short tree that ends at the root cause and says what would release it. It
// shows names, finalizers and the server's messages, never an object's contents.
package explain
