// Package engine runs the mirror and the controllers over one connection, and
// implements what tests ask of them: settle, pause, resume, explain, finish and reset.
//
// The controllers live in a generation. Pausing ends it and resuming starts a new
// one from the mirror, so no decision outlives a pause.
package engine
