package goroutines

import (
	"slices"
	"strings"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge/stacks"
)

type state int

const (
	// idle is waiting for something to be handed to it.
	idle state = iota
	// dozing will go on by itself, but may do so for ever: it sleeps, polls or waits for a lock.
	dozing
	// blocked waits for a child process or for a server that is not Kubernetes, as a plugin's host or a long poll does for ever.
	blocked
	// working is running, or waiting for the answer to a request.
	working
)

// Any state but these is a form of running, such as "preempted" or "GC assist wait".
var (
	waiting = []string{"select", "chan receive", "chan send", "sync.Cond.Wait", "sync.WaitGroup.Wait", "IO wait", "coroutine", "leaked"}
	pausing = []string{"sleep", "sync.Mutex.Lock", "sync.RWMutex.Lock", "sync.RWMutex.RLock"}
)

var (
	// requesting are under way from a rate limiter's wait to the end of the answer, or to the start of a watch.
	requesting = []string{"client-go/rest.(*Request).request", "client-go/rest.(*Request).Watch"}
	// polling wait in a select between two looks at a condition, or for their turn.
	polling = []string{"util/wait.loopConditionUntilContext", "util/wait.waitForWithContext", "util/wait.ExponentialBackoffWithContext", "x/time/rate.(*Limiter).wait"}
	// listening wait in a system call for the next signal or change of a file.
	listening = []string{"os/signal.signal_recv", "fsnotify."}
	// connections start the goroutines of an HTTP client, which work for one that is requesting.
	connections = []string{"net/http.(*Transport)", "net/http.(*http2Transport)", "net/http.(*http2ClientConn)", "golang.org/x/net/http2.(*Transport)", "golang.org/x/net/http2.(*ClientConn)"}
	// receiving read an answer's body, which comes after Client.Do has returned, or a child's output, which comes before Wait is called.
	receiving = []string{"net/http.(*bodyEOFSignal).Read", "net/http.http2transportResponseBody.Read", "x/net/http2.transportResponseBody.Read", "os.(*File).Read"}
	// subscribed read what has no end, or copy for a goroutine that is itself seen to wait for the child.
	subscribed = []string{"apimachinery/pkg/watch.", "envtestmgr/internal/watchtap.", "fsnotify.", "os/exec."}
)

func stateOf(g stacks.Goroutine) state {
	isWaiting, isPausing := slices.Contains(waiting, g.State), slices.Contains(pausing, g.State)
	switch {
	case g.State == "syscall" && slices.ContainsFunc(listening, g.Calls):
		return idle
	case !isWaiting && !isPausing:
		if holdsAny(g.Creator(), connections) {
			return idle
		}
		if g.State == "syscall" {
			return blocked
		}
		return working
	case slices.ContainsFunc(requesting, g.Calls):
		return working
	case g.Calls("net/http.(*Client).do"):
		return blocked
	case slices.ContainsFunc(receiving, g.Calls) && !slices.ContainsFunc(subscribed, g.Calls):
		return blocked
	case isPausing, slices.ContainsFunc(polling, g.Calls) && holdsAny(g.Functions()[0], polling):
		return dozing
	}
	return idle
}

var (
	// helpers work for a manager even if the test's goroutine was the one to start them.
	helpers = []string{"controller-runtime/pkg/internal/source.", "controller-runtime/pkg/source.", "client-go/tools/record.", "client-go/tools/events.", "pkg/watch.NewBroadcaster", "pkg/watch.NewLongQueueBroadcaster", ".SetupWithManager"}
	// housekeeping set timers all the time, for every client and manager of the process.
	housekeeping = []string{"context.", "net/http.", "net/http/", "net.", "golang.org/x/net/", "github.com/envtest-gc/envtest-gc/envtestmgr/internal/"}
	// informing take a watch's events to an informer's handlers.
	informing = []string{"client-go/tools/cache.", "apimachinery/pkg/watch.", "controller-runtime/pkg/cache/internal."}
)

// helps reports whether a goroutine with no owner may be working for a manager all the same.
func helps(g stacks.Goroutine, anyInformer bool) bool {
	creator := g.Creator()
	if creator == "time.goFunc" { // What time.AfterFunc calls inherits no label.
		calls := g.Functions()
		return len(calls) > 0 && !slices.ContainsFunc(housekeeping, func(name string) bool { return strings.HasPrefix(calls[len(calls)-1], name) })
	}
	return holdsAny(creator, helpers) || anyInformer && (holdsAny(creator, informing) || slices.ContainsFunc(informing, g.Calls))
}

func holdsAny(name string, parts []string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(name, part) })
}
