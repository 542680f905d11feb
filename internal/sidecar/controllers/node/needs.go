package node

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/storage/ephemeral"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/controller/certificates/rootcacertpublisher"
	"k8s.io/utils/ptr"
)

// needs says, in the kubelet's words, what a Pod lacks in order to start. It
// asks the server, so that no Secret is kept in memory and none is out of date.
type needs struct {
	Config
	pod  *corev1.Pod
	read map[source]*contents
	// err is the first read that failed, after which the answers mean nothing.
	err error
}

// source is a Secret or a ConfigMap.
type source struct{ kind, name string }

const (
	secret    = "Secret"
	configMap = "ConfigMap"
)

func (s source) notFound() string {
	return fmt.Sprintf("%s %q not found", strings.ToLower(s.kind), s.name)
}

// contents are a source's keys. A variable cannot be set from a binary one.
type contents struct{ keys, binaryKeys sets.Set[string] }

// contentsOf returns nil if the source does not exist.
func (n *needs) contentsOf(ctx context.Context, s source) *contents {
	if _, known := n.read[s]; known || s.name == "" {
		return n.read[s]
	}
	n.read[s] = nil
	if s.kind == secret {
		if o, err := n.Client.CoreV1().Secrets(n.pod.Namespace).Get(ctx, s.name, metav1.GetOptions{}); n.found(err) {
			n.read[s] = &contents{keys: sets.KeySet(o.Data)}
		}
	} else if o, err := n.Client.CoreV1().ConfigMaps(n.pod.Namespace).Get(ctx, s.name, metav1.GetOptions{}); n.found(err) {
		n.read[s] = &contents{sets.KeySet(o.Data), sets.KeySet(o.BinaryData)}
	}
	return n.read[s]
}

func (n *needs) found(err error) bool {
	if !apierrors.IsNotFound(err) {
		n.err = cmp.Or(n.err, err)
	}
	return err == nil
}

// ofEnvironment returns the first thing that the container's variables lack, if any.
func (n *needs) ofEnvironment(ctx context.Context, container corev1.Container) (lack string) {
	need := func(s source, key string, optional *bool) {
		if lack != "" || ptr.Deref(optional, false) {
			return
		}
		if c := n.contentsOf(ctx, s); c == nil {
			lack = s.notFound()
		} else if key != "" && !c.keys.Has(key) {
			lack = fmt.Sprintf("couldn't find key %s in %s %s/%s", key, s.kind, n.pod.Namespace, s.name)
		}
	}
	for _, from := range container.EnvFrom {
		if r := from.ConfigMapRef; r != nil {
			need(source{configMap, r.Name}, "", r.Optional)
		}
		if r := from.SecretRef; r != nil {
			need(source{secret, r.Name}, "", r.Optional)
		}
	}
	for _, variable := range container.Env {
		from := ptr.Deref(variable.ValueFrom, corev1.EnvVarSource{})
		if r := from.ConfigMapKeyRef; r != nil {
			need(source{configMap, r.Name}, r.Key, r.Optional)
		}
		if r := from.SecretKeyRef; r != nil {
			need(source{secret, r.Name}, r.Key, r.Optional)
		}
	}
	return lack
}

// ofVolumes returns the first thing that keeps a volume from being mounted, if any.
// As in the kubelet, a volume that no container uses is not set up.
func (n *needs) ofVolumes(ctx context.Context) string {
	used := sets.New[string]()
	for container := range podutil.ContainerIter(&n.pod.Spec, podutil.AllContainers) {
		for _, mount := range container.VolumeMounts {
			used.Insert(mount.Name)
		}
		for _, device := range container.VolumeDevices {
			used.Insert(device.Name)
		}
	}
	for _, v := range n.pod.Spec.Volumes {
		if !used.Has(v.Name) {
			continue
		}
		if lack := n.ofVolume(ctx, v); lack != "" {
			return fmt.Sprintf("MountVolume.SetUp failed for volume %q : %s", v.Name, lack)
		}
	}
	return ""
}

func (n *needs) ofVolume(ctx context.Context, v corev1.Volume) (lack string) {
	switch {
	case v.Secret != nil:
		return n.ofFiles(ctx, source{secret, v.Secret.SecretName}, v.Secret.Items, v.Secret.Optional)
	case v.ConfigMap != nil:
		return n.ofFiles(ctx, source{configMap, v.ConfigMap.Name}, v.ConfigMap.Items, v.ConfigMap.Optional)
	case v.Projected != nil:
		for _, part := range v.Projected.Sources {
			if p := part.Secret; p != nil {
				lack = cmp.Or(lack, n.ofFiles(ctx, source{secret, p.Name}, p.Items, p.Optional))
			}
			if p := part.ConfigMap; p != nil {
				lack = cmp.Or(lack, n.ofFiles(ctx, source{configMap, p.Name}, p.Items, p.Optional))
			}
		}
	case n.AwaitClaims && claimOf(n.pod, v) != "":
		// The scheduler has seen to this, but for a Pod that came with a nodeName.
		name := claimOf(n.pod, v)
		if claim, err := n.Client.CoreV1().PersistentVolumeClaims(n.pod.Namespace).Get(ctx, name, metav1.GetOptions{}); !n.found(err) {
			return fmt.Sprintf("persistentvolumeclaim %q not found", name)
		} else if claim.Spec.VolumeName == "" || claim.Status.Phase != corev1.ClaimBound {
			return "PVC is not bound"
		}
	}
	return lack
}

func (n *needs) ofFiles(ctx context.Context, s source, items []corev1.KeyToPath, optional *bool) string {
	if ptr.Deref(optional, false) || !n.AwaitRootCA && s == (source{configMap, rootcacertpublisher.RootCACertConfigMapName}) {
		return ""
	}
	c := n.contentsOf(ctx, s)
	if c == nil {
		return s.notFound()
	}
	for _, item := range items {
		switch {
		case c.keys.Has(item.Key) || c.binaryKeys.Has(item.Key):
		case s.kind == secret:
			return "references non-existent secret key: " + item.Key
		default:
			return "configmap references non-existent config key: " + item.Key
		}
	}
	return ""
}

// ClaimsOf returns the names of the claims that a Pod uses.
func ClaimsOf(pod *corev1.Pod) (names []string) {
	for _, v := range pod.Spec.Volumes {
		if name := claimOf(pod, v); name != "" {
			names = append(names, name)
		}
	}
	return names
}

func claimOf(pod *corev1.Pod, v corev1.Volume) string {
	switch {
	case v.PersistentVolumeClaim != nil:
		return v.PersistentVolumeClaim.ClaimName
	case v.Ephemeral != nil:
		return ephemeral.VolumeClaimName(pod, &v)
	}
	return ""
}
