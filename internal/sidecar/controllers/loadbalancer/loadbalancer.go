// Package loadbalancer stands in for a cloud's load balancers and for an ingress
// controller. It gives Services and Ingresses an address at which nothing answers.
package loadbalancer

import (
	"bytes"
	"context"
	"net/netip"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	coreinformers "k8s.io/client-go/informers/core/v1"
	networkinginformers "k8s.io/client-go/informers/networking/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/loop"
)

// The block is reserved for documentation. All Ingresses share its first address, as behind one proxy.
var (
	ingressAddress = netip.MustParseAddr("203.0.113.1")
	lastAddress    = netip.MustParseAddr("203.0.113.254")
)

// ForServices returns a loop, for one worker, that serves the load balancers of no special class.
func ForServices(client kubernetes.Interface, services coreinformers.ServiceInformer, served *Served) *loop.Loop {
	last := ingressAddress
	l := loop.New("service-lb", func(ctx context.Context, key cache.ObjectName) error {
		service, err := services.Lister().Services(key.Namespace).Get(key.Name)
		if err != nil || !isOurs(service) || service.DeletionTimestamp != nil || len(service.Status.LoadBalancer.Ingress) > 0 {
			return err
		}
		if served.has(service) { // The mirror keeps no managed fields.
			live, err := client.CoreV1().Services(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
			if err != nil || !slices.ContainsFunc(live.ManagedFields, ownsAddress) {
				return err
			}
		}
		all, _ := services.Lister().List(labels.Everything()) // A lister cannot fail.
		last = nextFree(last, all)
		service = service.DeepCopy()
		service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: last.String()}}
		_, err = client.CoreV1().Services(key.Namespace).UpdateStatus(ctx, service, metav1.UpdateOptions{})
		return err
	})
	loop.OnChange(services.Informer(), func(o metav1.Object) {
		service, _ := services.Lister().Services(o.GetNamespace()).Get(o.GetName())
		served.note(o, service != nil && isOurs(service), service != nil && len(service.Status.LoadBalancer.Ingress) > 0)
		l.AddObject(o)
	})
	return l
}

// isOurs reports whether the Service asks for the cluster's default load balancer.
func isOurs(service *corev1.Service) bool {
	return service.Spec.Type == corev1.ServiceTypeLoadBalancer && service.Spec.LoadBalancerClass == nil
}

// ownsAddress tells an address that the server dropped, at a change of type that no loop saw,
// from one that a test took away. Only the first leaves its owner behind.
func ownsAddress(entry metav1.ManagedFieldsEntry) bool {
	return entry.Subresource == "status" && entry.Operation == metav1.ManagedFieldsOperationUpdate &&
		entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:ingress"`))
}

// nextFree goes in turn, since the Services may not yet show the latest address. If all are taken, it shares one.
func nextFree(last netip.Addr, services []*corev1.Service) netip.Addr {
	taken := func(address netip.Addr) bool {
		return slices.ContainsFunc(services, func(s *corev1.Service) bool {
			return slices.ContainsFunc(s.Status.LoadBalancer.Ingress, func(i corev1.LoadBalancerIngress) bool { return i.IP == address.String() })
		})
	}
	const size = 254
	for range size {
		if last = last.Next(); lastAddress.Less(last) {
			last = ingressAddress.Next()
		}
		if !taken(last) {
			break
		}
	}
	return last
}

// ForIngresses returns a loop that serves the Ingresses of every class.
func ForIngresses(client kubernetes.Interface, ingresses networkinginformers.IngressInformer, served *Served) *loop.Loop {
	l := loop.New("ingress", func(ctx context.Context, key cache.ObjectName) error {
		ingress, err := ingresses.Lister().Ingresses(key.Namespace).Get(key.Name)
		if err != nil || ingress.DeletionTimestamp != nil || len(ingress.Status.LoadBalancer.Ingress) > 0 || served.has(ingress) {
			return err
		}
		ingress = ingress.DeepCopy()
		ingress.Status.LoadBalancer.Ingress = []networkingv1.IngressLoadBalancerIngress{{IP: ingressAddress.String()}}
		_, err = client.NetworkingV1().Ingresses(key.Namespace).UpdateStatus(ctx, ingress, metav1.UpdateOptions{})
		return err
	})
	loop.OnChange(ingresses.Informer(), func(o metav1.Object) {
		ingress, _ := ingresses.Lister().Ingresses(o.GetNamespace()).Get(o.GetName())
		served.note(o, ingress != nil, ingress != nil && len(ingress.Status.LoadBalancer.Ingress) > 0)
		l.AddObject(o)
	})
	return l
}

// Served tells an object whose address a test has taken away from one that never had any.
// Nothing in the object does, so this must outlive the loops.
type Served struct {
	mu   sync.Mutex
	uids sets.Set[types.UID]
}

// NewServed knows of no object.
func NewServed() *Served { return &Served{uids: sets.New[types.UID]()} }

func (s *Served) note(o metav1.Object, wantsAddress, hasAddress bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !wantsAddress {
		s.uids.Delete(o.GetUID())
	} else if hasAddress {
		s.uids.Insert(o.GetUID())
	}
}

func (s *Served) has(o metav1.Object) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.uids.Has(o.GetUID())
}
