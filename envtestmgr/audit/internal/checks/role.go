package checks

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/life"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/report"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/role"
)

func (a *auditor) checkRole(ctx context.Context) (err error) {
	enforcer, err := role.NewEnforcer(a.Stage.Admin(), a.Stage.Mapper, a.grants)
	if err != nil {
		return err
	}
	lasting := context.WithoutCancel(ctx)
	defer func() { err = errors.Join(err, enforcer.Remove(lasting)) }()
	if err := enforcer.Install(lasting, a.Stage.Resource, a.Stage.Namespaces); err != nil {
		return err
	}
	// That waits until the bindings hold, whatever else it has to complain of.
	if err := a.Stage.Link.SettleSidecar(ctx, bridge.Extent{}); err != nil && !errors.Is(err, bridge.ErrObstructed) {
		return err
	}
	err = a.Live(ctx, life.Conditions{Transport: enforcer.Transport}, func(ctx context.Context, r *life.Run) error {
		return a.TakeUpTo(ctx, r, len(a.Clean.Baselines))
	})
	lacks, failure := enforcer.Lacks()
	// An operator that may not see its own kind would not start on any cluster, so this cannot be how it is deployed.
	if slices.ContainsFunc(lacks, func(l role.Lack) bool { return l.ClusterWide && l.IsOf(a.Stage.Resource) }) {
		return errors.Join(err, failure, fmt.Errorf("the subject watches %s in the whole cluster, and its Role allows that in one namespace only: "+
			"set Options.Cache.DefaultNamespaces as the operator's main does, or else give the ClusterRole that it is deployed with", a.Stage.Resource))
	}
	for _, lack := range lacks {
		if lack.ClusterWide {
			a.Report.Add(report.Finding{
				ID: report.Role + "/namespaced/" + lack.Name(), Problem: "the operator reads the whole cluster, and its role holds in one namespace",
				Details: []string{lack.Why, "keep that request to the namespace, or else move the rule " + lack.Rule() + " to a ClusterRole"},
			})
			continue
		}
		a.Report.Add(report.Finding{
			ID: report.Role + "/" + lack.Name(), Problem: "the operator's role lacks a rule",
			Details: []string{lack.Why, "add the rule " + lack.Rule(), lack.Marker()},
		})
	}
	return errors.Join(err, failure)
}
