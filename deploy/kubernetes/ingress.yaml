apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: trellisd
  # Whatever the controller, it must outwait a job, keep websockets open, pass large bodies, and
  # not buffer server-sent events.
  annotations:
    haproxy.org/load-balance: leastconn
    haproxy.org/timeout-server: 660s
spec:
  tls:
    - hosts: [trellisd.example.com]
      secretName: trellisd-tls
  rules:
    - host: trellisd.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: trellisd
                port:
                  name: http
