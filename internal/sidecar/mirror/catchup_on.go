//go:build !nocatchup

package mirror

const catchUpEnabled = true
