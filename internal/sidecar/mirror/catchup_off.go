//go:build nocatchup

package mirror

// This build exists to show that the race and property tests fail without
// catching up: see "make mutation".
const catchUpEnabled = false
