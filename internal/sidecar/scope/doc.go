// Package scope is one test's part of the cluster: what has been created since a
// [Mark], anywhere or in some namespaces. It finds what is left of that, removes
// it at no other object's cost, tells the scopes that lose by that, and says which
// of the controllers' work can affect it.
package scope
