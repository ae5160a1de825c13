apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: trellisd
spec:
  parentRefs:
    # Your Gateway, and only its listener with TLS: keys must not travel in the clear.
    - name: gateway
      sectionName: https
  hostnames: [trellisd.example.com]
  rules:
    - matches:
        - path:
            type: Exact
            value: /v1/stream
        # A fleet's socket, and its events, which a watcher follows for ever.
        - path:
            type: PathPrefix
            value: /v1/fleets
      backendRefs:
        - name: trellisd
          port: 81
      timeouts:
        request: 0s # no limit
    - backendRefs:
        - name: trellisd
          port: 80
      timeouts:
        request: 660s # longer than a job may run (TRELLISD_JOB_SECONDS)
