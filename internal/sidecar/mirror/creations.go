package mirror

import (
	"bytes"
	"io"
	"net/http"
	"path"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/apiserver"
)

// creations follows the objects that the controllers create into an informer.
// A list does not show one that came and went since the watch's last event. Its
// creator would wait for it, for five minutes in the case of a ReplicaSet, and
// would look idle. So the handlers are shown its coming and going after the list.
type creations struct {
	underWay int
	// seen are the objects that have appeared while any creation was under way.
	seen sets.Set[types.UID]
	// awaited are those that the server has created, and that have not appeared.
	awaited map[types.UID]metav1.Object
	// listedAt is the revision of the latest list.
	listedAt uint64
}

// FollowCreations wraps the transport of a controller that uses the informers.
// It also tells them how far the controller's writes have come.
func (s *Informers) FollowCreations(next http.RoundTripper) http.RoundTripper {
	return creator{s, next}
}

type creator struct {
	informers *Informers
	next      http.RoundTripper
}

func (c creator) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Method == http.MethodGet || req.Method == http.MethodDelete {
		return c.next.RoundTrip(req)
	}
	var created metav1.Object
	if req.Method == http.MethodPost {
		if end := c.informers.beginCreation(path.Base(req.URL.Path)); end != nil {
			defer func() { end(created) }()
		}
	}
	resp, err := c.next.RoundTrip(req)
	if err != nil || resp.StatusCode >= http.StatusMultipleChoices {
		return resp, err
	}
	body, err := io.ReadAll(resp.Body)
	_ = resp.Body.Close()
	if err != nil {
		return nil, err
	}
	resp.Body = io.NopCloser(bytes.NewReader(body))
	// The controller's client reports a body that cannot be decoded.
	decoded, _ := runtime.Decode(scheme.Codecs.UniversalDeserializer(), body)
	if written, ok := decoded.(metav1.Object); ok {
		c.informers.wrote(written)
		if resp.StatusCode == http.StatusCreated {
			created = written
		}
	}
	return resp, nil
}

func (s *Informers) wrote(o metav1.Object) {
	revision, _ := apiserver.ParseRevision(o.GetResourceVersion()) // A built-in object's is a number.
	s.mu.Lock()
	defer s.mu.Unlock()
	s.written = max(s.written, revision)
}

// beginCreation returns nil unless the built-in resource of that name has an
// informer. Otherwise end must be called, with nil if nothing was created.
func (s *Informers) beginCreation(name string) (end func(created metav1.Object)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for resource, i := range s.byResource {
		if resource.Resource == name {
			i.creations.underWay++
			return func(created metav1.Object) { s.with(resource, func(i *informer) { i.endCreation(created) }) }
		}
	}
	return nil
}

func (i *informer) endCreation(created metav1.Object) {
	c := &i.creations
	if created != nil && !c.seen.Has(created.GetUID()) {
		c.awaited[created.GetUID()] = created
		i.showMissed(created)
	}
	if c.underWay--; c.underWay == 0 {
		clear(c.seen)
	}
}

func (c *creations) appeared(uid types.UID) {
	delete(c.awaited, uid)
	if c.underWay > 0 {
		c.seen.Insert(uid)
	}
}

func (i *informer) listed(revision uint64) {
	i.creations.listedAt = revision
	for _, o := range i.creations.awaited {
		i.showMissed(o)
	}
}

// showMissed leaves the store alone, since that may hold a successor of o's name.
func (i *informer) showMissed(o metav1.Object) {
	if revision, err := apiserver.ParseRevision(o.GetResourceVersion()); err == nil && revision <= i.creations.listedAt {
		delete(i.creations.awaited, o.GetUID())
		i.each(func(h cache.ResourceEventHandler) { h.OnAdd(o, false) })
		i.each(func(h cache.ResourceEventHandler) { h.OnDelete(o) })
	}
}
