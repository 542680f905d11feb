// Package bridge is not for users: it may change in any release. It is what the
// packages envtestgc, settling and envtestmgr share, and is exported only because
// two modules can have no internal package in common.
//
// It owns the talk with the sidecar ([Control]), and the [Link] by which the
// managers of envtestmgr come to stand before the sidecar's Settle.
package bridge
