// Package uptake waits for what the API server itself does in the background
// after a write: it serves a new CRD, deletes a deleted CRD's objects, and
// shows its authorizer a change to RBAC. Nothing announces most of that, so the
// package asks the server, and only after such a write.
package uptake
