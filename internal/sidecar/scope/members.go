package scope

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/metadata"

	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// Scope is a mark, with the means to look into it.
type Scope struct {
	Mark
	Mirror *mirror.Mirror
	// Reader reaches the server as the administrator.
	Reader metadata.Interface
	// Controllers are the names of those that run.
	Controllers []string
	// Foreign, if set, picks the objects that are somebody else's, though they are
	// younger than the mark.
	Foreign Picker
	// Ended is whether those who made its objects have gone, and with them their leader elections.
	Ended bool
}

// Picker chooses objects. It runs under the mirror's lock.
type Picker func(*mirror.State, *mirror.Object) bool

type name struct {
	resource schema.GroupResource
	name     string
}

// keptInEachNamespace has what upstream's controllers create for themselves, and their names.
var keptInEachNamespace = map[name]string{
	{schema.GroupResource{Resource: "serviceaccounts"}, "default"}:     "serviceaccount",
	{schema.GroupResource{Resource: "configmaps"}, "kube-root-ca.crt"}: "root-ca-cert-publisher",
}

// members returns what is left of the scope, in the order of a listing. With an
// error, it leaves out the objects whose age cannot be learned. former has the
// objects that are known to have been members.
func (s Scope) members(ctx context.Context, former sets.Set[types.UID]) (members []*mirror.Object, err error) {
	var doubtful []*mirror.Object
	s.Mirror.Read(func(state *mirror.State) {
		visit := func(o *mirror.Object) {
			switch newer, known := o.CreatedAfter(s.Revision); {
			case !newer || s.isForeign(state, o):
			case s.isHousekeeping(state, o) && !o.Terminating(): // A finalizer makes it somebody's.
			case known:
				members = append(members, o)
			default:
				doubtful = append(doubtful, o)
			}
		}
		s.each(state, visit)
		s.eachClaimed(state, former, visit)
	})
	for _, o := range doubtful {
		if existed, askErr := s.existedAtTheMark(ctx, o); askErr != nil {
			err = fmt.Errorf("cannot tell whether %s is older than the scope, since its kind was not watched then (%w): delete it yourself", o.Ref(), askErr)
		} else if !existed {
			members = append(members, o)
		}
	}
	slices.SortFunc(members, func(a, b *mirror.Object) int { return object.Compare(a.Ref(), b.Ref()) })
	return members, err
}

func (s Scope) isForeign(state *mirror.State, o *mirror.Object) bool {
	return s.Foreign != nil && s.Foreign(state, o)
}

func (s Scope) isHousekeeping(state *mirror.State, o *mirror.Object) bool {
	keeper, kept := keptInEachNamespace[name{o.Resource.GroupResource(), o.Name}]
	return state.Housekeeping(o) || o.Election() && !s.Ended || kept && slices.Contains(s.Controllers, keeper)
}

// existedAtTheMark works until the server compacts that revision, five minutes later at the soonest.
func (s Scope) existedAtTheMark(ctx context.Context, o *mirror.Object) (bool, error) {
	list, err := s.Reader.Resource(o.Resource.GroupVersionResource()).Namespace(o.Namespace).List(ctx, metav1.ListOptions{
		FieldSelector:   fields.OneTermEqualSelector(metav1.ObjectNameField, o.Name).String(),
		ResourceVersion: strconv.FormatUint(s.Revision, 10), ResourceVersionMatch: metav1.ResourceVersionMatchExact,
	})
	return err == nil && len(list.Items) > 0 && list.Items[0].UID == o.UID, err
}

func uidsOf(objects []*mirror.Object) sets.Set[types.UID] {
	uids := make(sets.Set[types.UID], len(objects))
	for _, o := range objects {
		uids.Insert(o.UID)
	}
	return uids
}
