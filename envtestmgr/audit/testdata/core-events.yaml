apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: manager-role
rules:
- {apiGroups: [""], resources: [configmaps], verbs: [create, list, watch]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
- {apiGroups: [example.com], resources: [sites], verbs: [list, watch]}
- {apiGroups: [example.com], resources: [sites/finalizers], verbs: [update]}
