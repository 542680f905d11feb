// Package discovery knows what an API server serves now. A [Tracker] is told
// of each change to a CustomResourceDefinition or an APIService, and answers
// with an immutable [Snapshot] that already reflects it; the server's own
// discovery documents lag behind both. The collector's RESTMapper and its set
// of watched resources come from the same snapshot, so they cannot disagree.
package discovery
