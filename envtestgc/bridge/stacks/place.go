package stacks

import (
	"slices"
	"strings"
)

// libraries begin the names of the functions that stand between a user's code and what it waits for.
var libraries = []string{
	"runtime.", "runtime/", "internal/", "syscall.", "sync.", "time.", "context.", "reflect.", "testing.",
	"os.", "os/", "io.", "bufio.", "net.", "net/", "crypto/", "encoding/", "golang.org/x/",
	"k8s.io/apimachinery/", "k8s.io/client-go/", "k8s.io/utils/", "sigs.k8s.io/controller-runtime/",
	"github.com/envtest-gc/envtest-gc/envtestgc/", "github.com/envtest-gc/envtest-gc/envtestmgr.", "github.com/envtest-gc/envtest-gc/envtestmgr/",
}

// Place returns the file and line where g is in the user's own code, or else where
// that code started it. If it has none, it returns the innermost call's.
func (g Goroutine) Place() (place string) {
	lines := strings.Split(g.stack, "\n")
	for n := 1; n < len(lines); n++ {
		file, isFile := strings.CutPrefix(lines[n], "\t")
		if !isFile {
			continue
		}
		file, _, _ = strings.Cut(file, " +0x")
		function := strings.TrimPrefix(lines[n-1], "created by ")
		if strings.Contains(file, "_test.go:") || !slices.ContainsFunc(libraries, func(name string) bool { return strings.HasPrefix(function, name) }) {
			return file
		}
		if place == "" {
			place = file
		}
	}
	return place
}
