apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: sparseprep
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: sparseprep}
  minReplicas: 2
  maxReplicas: 32
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
  behavior:
    # Trainers pause together for checkpoints and evaluation, and all resume at once.
    scaleDown:
      stabilizationWindowSeconds: 900
      policies:
        - {type: Percent, value: 10, periodSeconds: 60}
