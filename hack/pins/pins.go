//go:build pins

// Package pins keeps in go.mod the staging modules that nothing else imports.
// k8s.io/kubernetes requires them at v0.0.0, which does not exist, so without
// their real versions "go list -m all" and editors fail.
package pins

import (
	_ "k8s.io/cli-runtime"                      // pinned
	_ "k8s.io/cluster-bootstrap"                // pinned
	_ "k8s.io/code-generator"                   // pinned
	_ "k8s.io/cri-api"                          // pinned
	_ "k8s.io/cri-client/pkg/util"              // pinned
	_ "k8s.io/cri-streaming"                    // pinned
	_ "k8s.io/endpointslice/topologycache"      // pinned
	_ "k8s.io/externaljwt"                      // pinned
	_ "k8s.io/kms"                              // pinned
	_ "k8s.io/kube-proxy"                       // pinned
	_ "k8s.io/kubectl"                          // pinned
	_ "k8s.io/metrics"                          // pinned
	_ "k8s.io/pod-security-admission"           // pinned
	_ "k8s.io/sample-apiserver/pkg/apis/wardle" // pinned
	_ "k8s.io/streaming"                        // pinned
)
