package checks

import (
	"context"
	"errors"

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
	for _, lack := range lacks {
		if lack.ClusterWide {
			a.Report.Add(report.Finding{
				ID: report.Role + "/namespaced", Problem: "the operator watches the whole cluster, and its role holds in one namespace",
				Details: []string{"set Options.Cache.DefaultNamespaces as its main does, or else make that role a ClusterRole", lack.Why},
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
