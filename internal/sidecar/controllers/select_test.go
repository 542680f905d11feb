package controllers

import (
	"os"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/kubernetes/pkg/features"
)

func TestSelect(t *testing.T) {
	const defaults = "garbagecollector,namespace,pvc-protection,pv-protection"
	const workloads = "replicationcontroller,replicaset,deployment,statefulset,daemonset,job,cronjob,ttl-after-finished"
	for list, want := range map[string]string{
		"":                                defaults,
		"default":                         defaults,
		"default, deployment,replicaset,": defaults + ",replicaset,deployment",
		"workloads":                       workloads,
		"-workloads,*":                    defaults + ",serviceaccount,root-ca-cert-publisher,clusterrole-aggregation,node",
		"cluster,-*": "persistentvolume-binder,provisioner,ephemeral-volume,resourcequota,endpointslice,disruption," +
			"resourceclaim,serviceaccount-token,endpoint,loadbalancer,ingress",
		"cluster":                      strings.Join(Names(table), ","),
		"-namespace":                   "garbagecollector,pvc-protection,pv-protection",
		"garbage-collector-controller": "garbagecollector",
		"job,janitor":                  `unknown controller "janitor"`,
		"-":                            `unknown controller "-"`,
		"job,-job-controller":          "the list of controllers leaves none to run",
	} {
		selected, err := Select(strings.Split(list, ","))
		got := strings.Join(Names(selected), ",")
		if err != nil {
			got, _, _ = strings.Cut(err.Error(), ":")
		}
		if got != want {
			t.Errorf("%q selects %s, want %s", list, got, want)
		}
	}
}

func TestTheManualListsEveryController(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/controllers.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range table {
		if row := "| `" + c.Name + "` | " + c.Set; !strings.Contains(string(manual), row) {
			t.Errorf("docs/controllers.md has no row that starts with %s", row)
		}
	}
}

func TestFeaturesFollowTheServer(t *testing.T) {
	for _, server := range []string{"1.37.2", "1.29.4", "1.35.0", "1.34.3", "1.99.0"} {
		v := version.MustParseGeneric(server)
		if err := MatchFeatures(v); err != nil {
			t.Fatal(err)
		}
		if got := feature.DefaultFeatureGate.Enabled(features.DeploymentReplicaSetTerminatingReplicas); got != (v.Minor() >= 35) {
			t.Errorf("on %s, terminating replicas are reported: %t", server, got)
		}
		if feature.DefaultFeatureGate.Enabled(features.PersistentVolumeClaimUnusedSinceTime) {
			t.Errorf("on %s, pvc-protection would write status", server)
		}
	}
}
