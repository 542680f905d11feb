// Package envtestgc adds Kubernetes' garbage collector to an envtest control
// plane. It runs the envtest-gc binary as a child process, so it brings no
// Kubernetes modules of its own into yours.
//
//	cfg, err := testEnv.Start()
//	gc, err := envtestgc.Start(ctx, testEnv)
//	defer gc.Stop()
//
//	err = k8sClient.Delete(ctx, owner)
//	err = gc.Settle(ctx) // The owner's dependents have now gone.
//
// To have Settle wait for your own reconcilers too, make their manager with the
// module envtestmgr.
//
// It honours envtest's variables:
//
//   - TEST_ASSET_ENVTEST_GC is the binary's path. Otherwise it is looked for in
//     KUBEBUILDER_ASSETS, Environment.BinaryAssetsDirectory and
//     /usr/local/kubebuilder/bin, beside the kube-apiserver in use, and on PATH.
//   - USE_EXISTING_CLUSTER=true starts nothing. It joins the sidecar of "envtest-gc up";
//     for any other cluster, see [ErrExistingCluster].
//   - If KUBECONFIG is that of "envtest-gc up", a test program that imports this
//     package waits, before its first line runs, until no other suite has that cluster.
//   - KUBEBUILDER_ATTACH_CONTROL_PLANE_OUTPUT=true logs each deletion to standard
//     error. Warnings go there in any case, unless [WithOutput] is given.
//   - KUBEBUILDER_CONTROLPLANE_START_TIMEOUT and KUBEBUILDER_CONTROLPLANE_STOP_TIMEOUT
//     bound the start and the stop. Both default to 20s.
package envtestgc
