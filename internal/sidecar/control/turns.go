package control

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/turns"
)

// turnHeader names the turn to which a call belongs.
const turnHeader = "Envtest-Gc-Turn"

var errStarting = refuse(codeStarting, "the sidecar is waiting for the API server")

// inTurn refuses a call that would meet another suite. A call disturbs if a suite could notice it.
func (s *Server) inTurn(disturbs bool, next route) route {
	return func(r *http.Request) (reply, error) {
		if t := s.runningTurns(); t != nil {
			if err := t.Admit(r.Context(), r.Header.Get(turnHeader), disturbs); err != nil {
				return reply{}, refusal{err, codeOccupied}
			}
		}
		return next(r)
	}
}

// onCleanCluster has a scope outside any turn begin as a suite does.
func (s *Server) onCleanCluster(next route) route {
	return func(r *http.Request) (reply, error) {
		if t := s.runningTurns(); t != nil {
			if err := t.Clear(r.Context()); err != nil {
				return reply{}, err
			}
		}
		return next(r)
	}
}

// holdSeat sends a line of JSON for each notice, and goes on until the seat is given up.
func (s *Server) holdSeat(w http.ResponseWriter, r *http.Request) {
	request, err := seatRequestOf(r)
	t := s.runningTurns()
	if err == nil && t == nil {
		err = errStarting
	}
	var answered bool
	if err = cmp.Or(s.checkToken(r), err); err == nil {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(t.Lifetime(), cancel)()
		err = t.Hold(ctx, request, func(notice turns.Notice) {
			answered = true
			// These fail only when the asker has gone, which ends ctx.
			_ = json.NewEncoder(w).Encode(notice)
			_ = http.NewResponseController(w).Flush()
		})
	}
	if errors.Is(err, turns.ErrOccupied) {
		err = refusal{err, codeOccupied}
	}
	if err != nil && !answered {
		sendError(w, err)
	}
}

func seatRequestOf(r *http.Request) (turns.Request, error) {
	request := turns.Request{Turn: r.Header.Get(turnHeader), Suite: object.Text(r.Form.Get("suite")), Program: r.Form.Get("program")}
	if request.Turn == "" || request.Suite == "" {
		return request, fmt.Errorf("a turn needs a name and a suite: give the header %s, and suite", turnHeader)
	}
	for _, uid := range r.Form["webhook"] {
		request.Webhooks = append(request.Webhooks, types.UID(uid))
	}
	var errs [3]error
	request.PID, errs[0] = strconv.Atoi(r.Form.Get("pid"))
	request.Started, errs[1] = flagOf(r.Form, "started")
	request.Installed, errs[2] = flagOf(r.Form, "installed")
	return request, errors.Join(errs[:]...)
}

func (s *Server) leaveSeat(r *http.Request) (reply, error) {
	seat, err := strconv.Atoi(r.Form.Get("seat"))
	if t := s.runningTurns(); t != nil && err == nil {
		err = t.Leave(r.Context(), r.Header.Get(turnHeader), seat)
	}
	return text("left\n"), err
}

func (s *Server) status(*http.Request) (reply, error) {
	e, _ := s.runningEngine()
	t := s.runningTurns()
	if e == nil || t == nil {
		return reply{}, errStarting
	}
	lines := []string{"ok"}
	if e.Paused.Load() {
		lines = append(lines, "The sidecar is paused.")
	}
	holder, waiting := t.Status()
	if holder != "" {
		lines = append(lines, holder+" has the cluster.")
	}
	for _, suite := range waiting {
		lines = append(lines, suite+" waits for its turn.")
	}
	return text(strings.Join(lines, "\n") + "\n"), nil
}
