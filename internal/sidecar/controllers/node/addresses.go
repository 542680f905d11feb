package node

import (
	"net/netip"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	coreinformers "k8s.io/client-go/informers/core/v1"
)

// These are reserved for documentation and for benchmarks, so that an operator
// that dials one reaches nobody. An EndpointSlice may not hold a loopback address.
const (
	nodeIPFormat = "192.0.2.%d"
	// unknownHostIP stands in where a test has given its Node no address.
	unknownHostIP = "192.0.2.254"
)

// podRange leaves the other half of its block to the Services of "envtest-gc up".
var podRange = netip.MustParsePrefix("198.18.0.0/16")

// addresses gives out the Pods' IP addresses in turn, and passes over those in use.
type addresses struct {
	mu   sync.Mutex
	last netip.Addr
	// holders has each address that a Pod was seen to have.
	holders map[string]types.UID
	started sets.Set[types.UID]
}

func newAddresses() *addresses {
	return &addresses{last: podRange.Addr().Next(), holders: map[string]types.UID{}, started: sets.New[types.UID]()}
}

func (a *addresses) handler() coreinformers.PodHandlerFuncs {
	return coreinformers.PodHandlerFuncs{
		AddFunc:    a.note,
		UpdateFunc: func(_, pod *corev1.Pod) { a.note(pod) },
		DeleteFunc: func(deleted coreinformers.DeletedPod) { a.release(deleted.OptionalObj) },
	}
}

func (a *addresses) note(pod *corev1.Pod) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if pod.Status.PodIP != "" {
		a.holders[pod.Status.PodIP] = pod.UID
		a.started.Insert(pod.UID)
	}
}

func (a *addresses) release(pod *corev1.Pod) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.started.Delete(pod.UID)
	if a.holders[pod.Status.PodIP] == pod.UID {
		delete(a.holders, pod.Status.PodIP)
	}
}

// hadOne tells a Pod whose status a test has wiped from a new one.
func (a *addresses) hadOne(pod *corev1.Pod) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.started.Has(pod.UID)
}

func (a *addresses) assign(pod *corev1.Pod) string {
	if pod.Spec.HostNetwork {
		return pod.Status.HostIP
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for first := a.last; ; {
		if a.last = a.last.Next(); !podRange.Contains(a.last) {
			a.last = podRange.Addr().Next()
		}
		if _, taken := a.holders[a.last.String()]; !taken || a.last == first {
			return a.last.String()
		}
	}
}
