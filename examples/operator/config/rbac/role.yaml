---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: manager-role
rules:
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - create
  - list
  - update
  - watch
- apiGroups:
  - example.com
  resources:
  - websites
  verbs:
  - list
  - update
  - watch
- apiGroups:
  - example.com
  resources:
  - websites/finalizers
  verbs:
  - update
