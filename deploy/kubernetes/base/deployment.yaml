apiVersion: apps/v1
kind: Deployment
metadata:
  name: sparseprep
spec:
  # No `replicas`: the autoscaler owns that, and applying this again must not reset it.
  selector:
    matchLabels: {app.kubernetes.io/name: sparseprep}
  # Longer than the cluster's DNS cache (30 s in CoreDNS), so that clients can resolve a new replica
  # before a rollout stops an old one.
  minReadySeconds: 45
  strategy:
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sparseprep}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60 # More than preStop and --grace together.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: sparseprep}
      containers:
        - name: sparseprep
          image: sparseprep:0.2.0
          args:
            - serve
            - --log-format=json
            - --grace=20
            # Clients resolve the name again when a connection closes, which finds new replicas.
            - --max-connection-age=60
          env:
            # A CPU limit would set this too, but would also throttle the network I/O threads.
            - name: SPARSEPREP_THREADS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9464}
          # Evictions ignore minReadySeconds, so a replica serves until its DNS record has expired.
          lifecycle:
            preStop:
              exec: {command: [sleep, "35"]}
          resources:
            requests: {cpu: "4", memory: 4Gi}
            limits: {memory: 4Gi} # The memory budget is derived from this limit.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # Kubernetes' own gRPC probe cannot present a client certificate.
          startupProbe:
            exec: {command: [sparseprep, health]}
            timeoutSeconds: 6
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            exec: {command: [sparseprep, health]}
            timeoutSeconds: 6
          livenessProbe:
            exec: {command: [sparseprep, health]}
            timeoutSeconds: 6
            periodSeconds: 20
