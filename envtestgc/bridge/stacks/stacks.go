// Package stacks is the one place that reads the runtime's account of goroutines.
// Like its parent, it is not for users.
package stacks

import (
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Goroutine is one goroutine at one instant. Its stack is parsed only when it is asked about.
type Goroutine struct {
	ID uint64
	// State is the runtime's word for it, such as "running" or "chan receive".
	State         string
	labels, stack string
}

// Current returns the caller's goroutine.
func Current() Goroutine {
	return parse(string(debug.Stack()))
}

// buffer is kept for the next dump, since each try that is too small stops the world in vain.
var buffer struct {
	sync.Mutex
	bytes []byte
}

// All returns every goroutine, as of one instant. The caller's is the first.
func All() []Goroutine {
	buffer.Lock()
	defer buffer.Unlock()
	for {
		if size := len(buffer.bytes); size > 0 {
			if n := runtime.Stack(buffer.bytes, true); n < size {
				return Parse(string(buffer.bytes[:n]))
			}
		}
		buffer.bytes = make([]byte, max(2*len(buffer.bytes), 1<<20))
	}
}

// Parse reads what [runtime.Stack] writes.
func Parse(dump string) []Goroutine {
	texts := strings.Split(strings.TrimSpace(dump), "\n\n")
	all := make([]Goroutine, len(texts))
	for n, text := range texts {
		all[n] = parse(text)
	}
	return all
}

// parse reads "goroutine 7 [select, 2 minutes]:" and the lines below it.
func parse(text string) Goroutine {
	header, stack, _ := strings.Cut(text, "\n")
	number, rest, _ := strings.Cut(strings.TrimPrefix(header, "goroutine "), " ")
	_, state, _ := strings.Cut(rest, "[")
	_, labels, _ := strings.Cut(state, "{")
	if end := strings.IndexAny(state, ",]"); end >= 0 {
		state = state[:end]
	}
	state, _, _ = strings.Cut(state, " labels:")
	state, _, _ = strings.Cut(state, " (") // as in "select (no cases)" and "runnable (scan)"
	id, _ := strconv.ParseUint(number, 10, 64)
	return Goroutine{ID: id, State: state, labels: labels, stack: stack}
}

// Functions names the calls under way, from the innermost, each with its package's path.
func (g Goroutine) Functions() (names []string) {
	calls, _, _ := strings.Cut(g.stack, "\ncreated by ")
	for _, line := range strings.Split(calls, "\n") {
		if arguments := strings.LastIndexByte(line, '('); arguments > 0 && line[0] != '\t' {
			names = append(names, line[:arguments])
		}
	}
	return names
}

// Calls reports whether a function is under way whose name holds part.
func (g Goroutine) Calls(part string) bool {
	return strings.Contains(g.stack, part) &&
		slices.ContainsFunc(g.Functions(), func(name string) bool { return strings.Contains(name, part) })
}

// Creator names the function that started g, or nothing.
func (g Goroutine) Creator() string {
	_, origin, _ := strings.Cut(g.stack, "\ncreated by ")
	origin, _, _ = strings.Cut(origin, "\n")
	name, _, _ := strings.Cut(origin, " in goroutine ")
	return name
}

// Parent returns the ID of the goroutine that started g, or 0.
func (g Goroutine) Parent() uint64 {
	_, origin, _ := strings.Cut(g.stack, "\ncreated by ")
	origin, _, _ = strings.Cut(origin, "\n")
	_, number, _ := strings.Cut(origin, " in goroutine ")
	id, _ := strconv.ParseUint(number, 10, 64)
	return id
}
