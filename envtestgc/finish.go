package envtestgc

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"reflect"
	"strconv"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Finish has the containers of a running Pod exit with exitCode. They restart
// if their restart policy says so, and otherwise the Pod is Succeeded or Failed.
// Given a Job, it does that to each of its Pods in turn, until the Job is
// Complete or Failed. It settles before and after, and does not update podOrJob,
// which needs only its type, namespace and name.
//
// It needs the controller "node", and for a Job the controller "job". If the
// object has already ended or has nothing running, the error says why.
func (s *Sidecar) Finish(ctx context.Context, podOrJob client.Object, exitCode int32) error {
	if err := s.usable(); err != nil {
		return err
	}
	if !reflect.Indirect(reflect.ValueOf(podOrJob)).IsValid() || podOrJob.GetName() == "" {
		return errors.New("the object has no name: pass a Pod or a Job that has one")
	}
	// The route settles the sidecar alone. These two wait for managers as well.
	if err := s.Settle(ctx); err != nil {
		return err
	}
	query := url.Values{"exit-code": {strconv.Itoa(int(exitCode))}}
	s.name(podOrJob, query)
	if _, err := s.call(ctx, http.MethodPost, "/finish", query); err != nil {
		return err
	}
	return s.Settle(ctx)
}
