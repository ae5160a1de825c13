apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: trellisd
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: trellisd
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: 60
  behavior:
    # Each pod that goes makes its streams resume elsewhere, so they go one at a time.
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - type: Pods
          value: 1
          periodSeconds: 120
