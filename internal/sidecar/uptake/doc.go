// Package uptake waits for what the API server itself does in the background
// after a write: it serves a new CRD, deletes a deleted CRD's objects, shows
// its authorizer a change to RBAC, and applies webhooks and policies. Nothing
// announces most of that, so the package asks the server where it can, and only
// after such a write.
package uptake
