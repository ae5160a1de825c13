# Needs the Secret `trellisd`, your image and your host name. See docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - deployment.yaml
  - service.yaml
  - autoscaler.yaml
  - disruption-budget.yaml
  - ingress.yaml

labels:
  - pairs:
      app.kubernetes.io/name: trellisd
    includeSelectors: true

images:
  - name: trellisd
    newName: registry.example.com/trellisd
    newTag: 0.1.0

# These budgets, the open sockets and the idle server together fit the pod's memory limit.
configMapGenerator:
  - name: trellisd
    literals:
      - TRELLISD_MAX_JOBS=2
      - TRELLISD_MAX_JOB_BYTES=1073741824
      - TRELLISD_MAX_STREAMS=10000
      - TRELLISD_MAX_STREAM_BYTES=536870912
      - TRELLISD_MAX_BUFFERED_BYTES=268435456
      - TRELLISD_MAX_FLEET_BYTES=1073741824
      - TRELLISD_MAX_QUEUED_BYTES=33554432
      - TRELLISD_MAX_WATCHERS=1000
