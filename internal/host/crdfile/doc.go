// Package crdfile reads CustomResourceDefinitions from files and folders as people keep them.
// envtest's own reader is not used: its errors name no file, and it passes over a List, a file
// with another extension and a folder with no CRD in silence.
package crdfile
