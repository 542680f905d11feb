package requests

import (
	"bytes"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// commitHorizon is for how long after it was sent a write can be committed. The
// server gives one up after 34 s.
const commitHorizon = 40 * time.Second

// Unconfirmed is the writes that were cut or timed out, and that the server may
// yet commit. The zero value is empty.
type Unconfirmed struct {
	mu     sync.Mutex
	writes []unconfirmedWrite
}

type unconfirmedWrite struct {
	Pending
	body    []byte
	premise premise
}

// Any reports whether there is such a write.
func (u *Unconfirmed) Any() bool {
	return u.drop(unconfirmedWrite.expired) > 0
}

// DropOvertaken forgets the writes that can no longer change their object. The
// state must have caught up since they were sent.
func (u *Unconfirmed) DropOvertaken(state *mirror.State, caughtUpAt time.Time) {
	u.drop(func(w unconfirmedWrite) bool {
		switch {
		case w.Since.After(caughtUpAt) || w.Method == http.MethodPost || !state.Covers(w.Resource):
			return false
		case w.Name == "":
			return !state.Occupies(w.Resource, w.Namespace)
		}
		o := state.Get(w.Resource, w.Namespace, w.Name)
		return o == nil || !w.premise.holdsFor(&o.ObjectMeta)
	})
}

func (u *Unconfirmed) add(w Write, sent time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.writes = append(slices.DeleteFunc(u.writes, unconfirmedWrite.expired), unconfirmedWrite{Pending{w.Request, sent}, w.Body, w.premise()})
}

// committed takes in a success. The same write has nothing left to do after it, unless it creates.
func (u *Unconfirmed) committed(repetition Write) {
	u.drop(func(w unconfirmedWrite) bool {
		return w.Request == repetition.Request && w.Method != http.MethodPost && bytes.Equal(w.body, repetition.Body)
	})
}

func (u *Unconfirmed) drop(over func(unconfirmedWrite) bool) (left int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.writes = slices.DeleteFunc(u.writes, over)
	return len(u.writes)
}

func (w unconfirmedWrite) expired() bool {
	return time.Since(w.Since) > commitHorizon
}
