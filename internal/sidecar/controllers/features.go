package controllers

import (
	"fmt"
	"sync"

	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apiserver/pkg/util/feature"
	baseversion "k8s.io/component-base/version"
	"k8s.io/kubernetes/pkg/features"
)

var featureGates sync.Mutex

// MatchFeatures gives the feature gates, which the whole process shares, their
// defaults at the server's version. A controller that is ahead of its server
// keeps writing fields that the server keeps dropping.
func MatchFeatures(server *version.Version) error {
	featureGates.Lock()
	defer featureGates.Unlock()
	gates := feature.DefaultMutableFeatureGate

	emulated := version.MustParse(baseversion.DefaultKubeBinaryVersion)
	if server.LessThan(emulated) {
		emulated = version.MajorMinor(server.Major(), server.Minor())
	}
	// This gate would make a default controller write the status of claims.
	const unusedSince = features.PersistentVolumeClaimUnusedSinceTime
	if !emulated.EqualTo(gates.EmulationVersion()) {
		if err := gates.ResetFeatureValueToDefault(unusedSince); err != nil {
			return err
		}
		if err := gates.SetEmulationVersion(emulated); err != nil {
			return fmt.Errorf("cannot take on the features of Kubernetes %s: %w", emulated, err)
		}
	}
	if gates.Enabled(unusedSince) {
		return gates.SetFromMap(map[string]bool{string(unusedSince): false})
	}
	return nil
}
