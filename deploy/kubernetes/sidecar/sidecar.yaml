apiVersion: batch/v1
kind: Job
metadata:
  name: any # The target in kustomization.yaml selects the workloads.
spec:
  template:
    metadata:
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      initContainers:
        - name: sparseprep
          image: sparseprep:0.2.0
          restartPolicy: Always # Ready before the trainer starts, and stopped when it ends.
          args: [serve, --listen=unix:/run/sparseprep/socket, --log-format=json]
          env:
            - name: SPARSEPREP_THREADS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
            - {name: SPARSEPREP_ADDRESS, value: "unix:/run/sparseprep/socket"} # For the probes.
            # The rest of the limit is for results in shared memory, which are charged here too.
            - {name: SPARSEPREP_MEMORY_BUDGET, value: 2GiB}
          ports:
            - {name: metrics, containerPort: 9464}
          volumeMounts:
            - {name: sparseprep, mountPath: /run/sparseprep}
          # For 8 ranks and results of up to 32 MiB. docs/deploying.md has the arithmetic.
          resources:
            requests: {cpu: "3", memory: 8Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          startupProbe:
            exec: {command: [sparseprep, health]}
            timeoutSeconds: 6
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            exec: {command: [sparseprep, health]}
            timeoutSeconds: 6
            periodSeconds: 20
      volumes:
        - name: sparseprep
          emptyDir: {}
