// Package api stops compiling when a change would break a program that follows
// a released manual. It has each name that those pages show, and no other.
package api

import (
	"context"
	"fmt"
	"io"
	"testing"

	"github.com/onsi/gomega"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	"github.com/envtest-gc/envtest-gc/envtestgc/settling"
	"github.com/envtest-gc/envtest-gc/envtestmgr"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit"
)

var (
	_ func(context.Context, *envtest.Environment, ...envtestgc.Option) (*envtestgc.Sidecar, error) = envtestgc.Start
	_ func(context.Context, *rest.Config, ...envtestgc.Option) (*envtestgc.Sidecar, error)         = envtestgc.StartForConfig

	_ func(...string) envtestgc.Option = envtestgc.WithControllers
	_ func(io.Writer) envtestgc.Option = envtestgc.WithOutput
	_ func(int) envtestgc.Option       = envtestgc.WithNodes

	_ = []error{envtestgc.ErrExistingCluster, envtestgc.ErrObstructed, envtestgc.ErrPaused}

	_ envtestgc.GraphFormat = envtestgc.GraphText
	_ fmt.Stringer          = envtestgc.Leak{}

	_ func(gomega.Gomega, *envtestgc.Sidecar) gomega.Gomega = settling.Gomega
	_ func(gomega.AsyncAssertion) gomega.AsyncAssertion     = settling.Off

	_ func(*envtestgc.Sidecar, *rest.Config, manager.Options) (*envtestmgr.Manager, error) = envtestmgr.New

	_ func(context.Context, *envtestgc.Sidecar, *rest.Config, audit.Subject) ([]audit.Finding, error) = audit.Run
	_ func(*testing.T, *envtestgc.Sidecar, *rest.Config, audit.Subject)                               = audit.Test
	_ func(context.Context, string)                                                                   = audit.Effect
	_ audit.Step                                                                                      = func(context.Context, client.Client) error { return nil }
	_ fmt.Stringer                                                                                    = audit.Finding{ID: "", Check: ""}
	_                                                                                                 = audit.Subject{Options: manager.Options{}, Setup: nil, Role: "", Objects: nil, Steps: nil, Accept: nil, Only: nil, Output: nil}
)

var _ interface {
	Stop() error
	Settle(context.Context) error
	Pause(context.Context) error
	Resume(context.Context) error
	Scope(context.Context, ...string) (*envtestgc.Scope, error)
	Explain(context.Context, client.Object) (string, error)
	Graph(context.Context, client.Object, envtestgc.GraphFormat) (string, error)
	Finish(context.Context, client.Object, int32) error
} = (*envtestgc.Sidecar)(nil)

var _ interface {
	Settle(context.Context) error
	Leaks(context.Context) ([]envtestgc.Leak, error)
	Reset(context.Context) error
} = (*envtestgc.Scope)(nil)

var _ interface {
	manager.Manager
	FireTimers()
	Trace() *envtestmgr.Trace
} = (*envtestmgr.Manager)(nil)
