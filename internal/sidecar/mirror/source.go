package mirror

import (
	"context"
	"fmt"
	"net/http"
	"strconv"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/apiserver"
	"github.com/envtest-gc/envtest-gc/pkg/discovery"
)

// pageSize bounds the memory of a list. Having a limit also makes a server
// whose watch cache is still starting answer from etcd, and not with 429.
const pageSize = 2000

// Trim drops the parts of a typed object that its reader does not need.
type Trim func(runtime.Object)

// source lists and watches any resource, as metadata or as typed objects.
type source struct {
	metadata             metadata.Interface
	builtIn, definitions rest.Interface
}

func newSource(config *rest.Config, client *http.Client) (*source, error) {
	definitionScheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(apiextensionsv1.AddToScheme, apiregistrationv1.AddToScheme)
	if err := builder.AddToScheme(definitionScheme); err != nil {
		return nil, err
	}
	metav1.AddToGroupVersion(definitionScheme, schema.GroupVersion{Version: "v1"})
	typedClient := func(codecs serializer.CodecFactory) (rest.Interface, error) {
		c := rest.CopyConfig(config)
		c.NegotiatedSerializer = codecs.WithoutConversion()
		return rest.UnversionedRESTClientForConfigAndClient(c, client)
	}

	var s source
	var err error
	if s.metadata, err = metadata.NewForConfigAndClient(config, client); err != nil {
		return nil, err
	}
	if s.builtIn, err = typedClient(scheme.Codecs); err != nil {
		return nil, err
	}
	if s.definitions, err = typedClient(serializer.NewCodecFactory(definitionScheme)); err != nil {
		return nil, err
	}
	return &s, nil
}

// revision returns etcd's current revision. Events have no watch cache, so a
// list of them is answered by etcd, and one in an unused namespace is empty.
func (s *source) revision(ctx context.Context) (uint64, error) {
	list, err := s.metadata.Resource(Events.WithVersion("v1")).Namespace("envtest-gc").List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return 0, err
	}
	return apiserver.ParseRevision(list.ResourceVersion)
}

// stream is the way in which one resource is read.
type stream struct {
	*source
	resource *discovery.Resource
	typed    bool
	trim     Trim
}

// list returns a consistent list and its resource version.
func (s stream) list(ctx context.Context) (objects []*Object, resourceVersion string, err error) {
	if s.resource.GroupResource() == Events {
		revision, err := s.revision(ctx)
		return nil, strconv.FormatUint(revision, 10), err
	}
	options := metav1.ListOptions{Limit: pageSize}
	for {
		page, err := s.page(ctx, options)
		if err != nil {
			return nil, "", err
		}
		err = meta.EachListItemWithAlloc(page, func(item runtime.Object) error {
			o, err := s.convert(item)
			objects = append(objects, o)
			return err
		})
		if err != nil {
			return nil, "", err
		}
		position, err := meta.ListAccessor(page)
		if err != nil {
			return nil, "", err
		}
		if options.Continue = position.GetContinue(); options.Continue == "" {
			return objects, position.GetResourceVersion(), nil
		}
	}
}

func (s stream) page(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	if s.typed {
		return s.typedRequest(options).Do(ctx).Get()
	}
	return s.metadata.Resource(s.resource.GroupVersionResource()).List(ctx, options)
}

func (s stream) watch(ctx context.Context, resourceVersion string) (watch.Interface, error) {
	options := metav1.ListOptions{Watch: true, ResourceVersion: resourceVersion, AllowWatchBookmarks: true}
	if s.typed {
		return s.typedRequest(options).Watch(ctx)
	}
	return s.metadata.Resource(s.resource.GroupVersionResource()).Watch(ctx, options)
}

func (s stream) typedRequest(options metav1.ListOptions) *rest.Request {
	client, root := s.builtIn, "/apis"
	if isDefinition(s.resource.GroupResource()) {
		client = s.definitions
	}
	if s.resource.Group == "" {
		root = "/api"
	}
	return client.Get().AbsPath(root, s.resource.Group, s.resource.Version, s.resource.Name).
		SpecificallyVersionedParams(&options, scheme.ParameterCodec, schema.GroupVersion{Version: "v1"})
}

func (s stream) convert(item runtime.Object) (*Object, error) {
	source, ok := item.(metav1.Object)
	if !ok {
		return nil, fmt.Errorf("the server sent a %T, which has no metadata", item)
	}
	o := newObject(s.resource, source)
	if s.typed {
		source.SetManagedFields(nil)
		if s.trim != nil {
			s.trim(item)
		}
		o.whole = item
	}
	return o, nil
}
