# deploy/kubernetes with a Gateway API route in place of its Ingress. See docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../kubernetes
  - route.yaml

labels:
  - pairs:
      app.kubernetes.io/name: trellisd

patches:
  - patch: |
      $patch: delete
      apiVersion: networking.k8s.io/v1
      kind: Ingress
      metadata:
        name: trellisd
