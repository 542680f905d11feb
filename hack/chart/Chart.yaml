apiVersion: v2
name: shop
description: What hack/check-helm.sh installs.
version: 0.1.0
