// Package explain describes the cluster to people, from the mirror, the failed
// requests and the journal. An [Answer] says why an object is still here, or
// where it went: a short tree that ends at the root cause and says what would
// release it. A [Graph] shows who owns what, as text, DOT, Mermaid or JSON.
// Both show names, finalizers and the server's messages, never an object's
// contents.
package explain
