package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// errNoNodes has kube-scheduler's words, whose own package would link in every plugin.
var errNoNodes = errors.New("no nodes available to schedule pods")

// fitting returns the Nodes that pass the filters. If none does, the error is a [framework.FitError].
func (s *scheduler) fitting(ctx context.Context, state fwk.CycleState, pod *corev1.Pod) ([]fwk.NodeInfo, error) {
	nodes, err := s.snapshot.NodeInfos().List()
	if err != nil || len(nodes) == 0 {
		return nil, cmp.Or(err, errNoNodes)
	}
	rejections := framework.NewDefaultNodeToStatus()
	misfit := &framework.FitError{Pod: pod, NumAllNodes: len(nodes), Diagnosis: framework.Diagnosis{NodeToStatus: rejections}}

	narrowed, status, narrowedBy := s.framework.RunPreFilterPlugins(ctx, state, pod)
	switch {
	case status.IsRejected():
		rejections.SetAbsentNodesStatus(status)
		misfit.Diagnosis.PreFilterMsg = status.Message()
		return nil, misfit
	case !status.IsSuccess():
		return nil, status.AsError()
	case !narrowed.AllNodes():
		rejections.SetAbsentNodesStatus(fwk.NewStatus(fwk.UnschedulableAndUnresolvable, fmt.Sprint("node(s) didn't satisfy plugin(s) ", sets.List(narrowedBy))))
	}

	var fit []fwk.NodeInfo
	for _, node := range nodes {
		name := node.Node().Name
		if !narrowed.AllNodes() && !narrowed.NodeNames.Has(name) {
			continue
		}
		switch status := s.framework.RunFilterPluginsWithNominatedPods(ctx, state, pod, node); {
		case status.IsSuccess():
			fit = append(fit, node)
		case status.IsRejected():
			rejections.Set(name, status)
		default:
			return nil, status.AsError()
		}
	}
	if len(fit) == 0 {
		return nil, misfit
	}
	return fit, nil
}

// choose takes the best score, as upstream does. It breaks a tie in a way that
// repeats, and that spreads the Pods: by the fewest, and then by name.
func (s *scheduler) choose(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, fit []fwk.NodeInfo) (string, error) {
	if slices.ContainsFunc(fit, func(n fwk.NodeInfo) bool { return n.Node().Name == pod.Status.NominatedNodeName }) {
		return pod.Status.NominatedNodeName, nil
	}
	if own := slices.DeleteFunc(slices.Clone(fit), func(n fwk.NodeInfo) bool { return s.IsFallback(n.Node()) }); len(own) > 0 {
		fit = own
	}
	if len(fit) == 1 {
		return fit[0].Node().Name, nil
	}
	if status := s.framework.RunPreScorePlugins(ctx, state, pod, fit); !status.IsSuccess() {
		return "", status.AsError()
	}
	scores, status := s.framework.RunScorePlugins(ctx, state, pod, fit)
	if !status.IsSuccess() {
		return "", status.AsError()
	}
	load := make(map[string]int, len(fit))
	for _, node := range fit {
		load[node.Node().Name] = len(node.GetPods())
	}
	return slices.MinFunc(scores, func(a, b fwk.NodePluginScores) int {
		return cmp.Or(cmp.Compare(b.TotalScore, a.TotalScore), cmp.Compare(load[a.Name], load[b.Name]), cmp.Compare(a.Name, b.Name))
	}).Name, nil
}
