apiVersion: apps/v1
kind: Deployment
metadata:
  name: sparseprep
spec:
  # A rollout must not wait for a spare GPU.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: sparseprep
          image: sparseprep:0.2.0-cuda
          env:
            - {name: SPARSEPREP_DEVICE, value: cuda}
          resources:
            requests: {memory: 8Gi}
            limits: {memory: 8Gi, nvidia.com/gpu: "1"}
