# Headless: the name resolves to every ready replica, and the clients use round robin. With one
# virtual IP, a trainer's single connection would send all its calls to one replica.
apiVersion: v1
kind: Service
metadata:
  name: sparseprep
  labels: {app.kubernetes.io/name: sparseprep}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: sparseprep}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
    - {name: metrics, port: 9464, targetPort: metrics}
