# Put your own trainer here. This one sends generated batches for a few seconds.
apiVersion: batch/v1
kind: Job
metadata:
  name: trainer
  labels: {sparseprep-sidecar: "true"}
spec:
  template:
    spec:
      restartPolicy: Never
      securityContext:
        # Both containers run as this user, because only the socket's owner can connect to it.
        runAsUser: 1000
        runAsGroup: 1000
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: trainer
          image: sparseprep:0.2.0
          args: [load, --address=unix:/run/sparseprep/socket, --requests=100]
          volumeMounts:
            - {name: sparseprep, mountPath: /run/sparseprep}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
