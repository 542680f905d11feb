package apiserver

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// unusedName is a namespace, and an Event in it, that nobody makes.
const unusedName = "envtest-gc"

// ParseRevision returns the etcd revision that one of this server's resource versions stands for.
// An aggregated API's stand for none.
func ParseRevision(resourceVersion string) (uint64, error) {
	return strconv.ParseUint(resourceVersion, 10, 64)
}

// CheckEventsUncached fails if Events have a watch cache, since catching up takes etcd's revision
// from them.
//
// It asks for a revision that will never come. etcd says so at once, with no advice to retry. A
// watch cache waits three seconds for it, and then gives that advice. No other answer is proof.
func (c *Connection) CheckEventsUncached(ctx context.Context) error {
	_, err := c.Client.CoreV1().Events(unusedName).Get(ctx, unusedName, metav1.GetOptions{ResourceVersion: strconv.FormatInt(math.MaxInt64, 10)})
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if ok && apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge) && status.ErrStatus.Details.RetryAfterSeconds > 0 {
		return fmt.Errorf("the server at %s has a watch cache for Events, which hides etcd's revision: take events out of its --watch-cache-sizes", c.Config.Host)
	}
	return nil
}

// Revision returns the revision of the etcd that holds Events, or 0 if the server does not say.
func (c *Connection) Revision(ctx context.Context) uint64 {
	list, err := c.Client.CoreV1().Events(unusedName).List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return 0
	}
	revision, _ := ParseRevision(list.ResourceVersion)
	return revision
}

// CheckOneEtcd fails if a resource is not in the etcd that holds Events. It takes a
// [Connection.Revision], and the revisions of consistent lists that were made after it. In one
// etcd they all lie between that revision and the present one, whoever else writes.
//
// The health checks would not do: older servers list no override there, and one that they do list
// may lead to the same etcd.
func (c *Connection) CheckOneEtcd(ctx context.Context, before uint64, listed map[schema.GroupResource]uint64) error {
	after := c.Revision(ctx)
	var apart []string
	for resource, revision := range listed {
		if revision < before || after != 0 && revision > after {
			apart = append(apart, resource.String())
		}
	}
	if len(apart) == 0 {
		return nil
	}
	name := slices.Min(apart)
	if len(apart) > len(listed)/2 {
		name = "events"
	}
	return fmt.Errorf("the server at %s keeps %s in a separate etcd, so its writes have no common order: start it without --etcd-servers-overrides", c.Config.Host, name)
}
