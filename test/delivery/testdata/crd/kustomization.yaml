resources:
- bases/sites.yaml
patches:
- path: patches/webhook_in_sites.yaml
