apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  annotations: {helm.sh/hook: pre-install, helm.sh/hook-delete-policy: "hook-succeeded,hook-failed"}
spec:
  backoffLimit: 2
  template:
    metadata:
      annotations: {envtest-gc.io/exit-code: {{ quote .Values.hookExitCode }}}
    spec:
      restartPolicy: Never
      containers: [{name: migrate, image: {{ quote .Values.image }}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: smoke
  annotations: {helm.sh/hook: test, helm.sh/hook-delete-policy: hook-succeeded}
spec:
  restartPolicy: Never
  containers: [{name: smoke, image: {{ quote .Values.image }}}]
