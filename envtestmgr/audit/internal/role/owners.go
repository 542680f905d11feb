package role

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/apicall"
)

// This file asks what the admission plugin OwnerReferencesPermissionEnforcement does. OpenShift has it on, and envtest has not.

const wherePluginIsOn = ", which a cluster with OwnerReferencesPermissionEnforcement, such as OpenShift, refuses"

func (e *Enforcer) ownersBefore(ctx context.Context, c apicall.Call) []metav1.OwnerReference {
	if c.Subresource != "" || c.Verb != "update" && c.Verb != "patch" {
		return nil
	}
	o, err := e.metadata.Resource(c.Resource).Namespace(c.Namespace).Get(ctx, c.Name, metav1.GetOptions{})
	if err != nil {
		return nil // The write fails too, or creates it.
	}
	return o.OwnerReferences
}

func (e *Enforcer) checkOwners(ctx context.Context, c apicall.Call, before []metav1.OwnerReference, answer apicall.Answer) {
	after := answer.Object.OwnerReferences
	if c.Subresource != "" || c.Verb == "delete" || answer.Object.UID == "" || equality.Semantic.DeepEqual(before, after) {
		return
	}
	c.Name = answer.Object.Name
	if deletion := c; answer.Code != http.StatusCreated {
		deletion.Verb = "delete"
		e.require(ctx, deletion, fmt.Sprintf("%q changes owner references", c)+wherePluginIsOn)
	}
	for _, owner := range newlyBlocked(before, after) {
		kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind)
		if mapping, err := e.mapper.RESTMapping(kind.GroupKind()); err == nil {
			finalizers := apicall.Call{Verb: "update", Resource: mapping.Resource, Subresource: "finalizers", Namespace: c.Namespace, Name: owner.Name}
			e.require(ctx, finalizers, fmt.Sprintf("%q sets blockOwnerDeletion", c)+wherePluginIsOn)
		}
	}
}

func newlyBlocked(before, after []metav1.OwnerReference) []metav1.OwnerReference {
	blocks := func(r metav1.OwnerReference) bool { return ptr.Deref(r.BlockOwnerDeletion, false) }
	return slices.DeleteFunc(slices.Clone(after), func(r metav1.OwnerReference) bool {
		return !blocks(r) || slices.ContainsFunc(before, func(old metav1.OwnerReference) bool { return old.UID == r.UID && blocks(old) })
	})
}
