# A pool without TLS. Only the network policy restricts access.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
patches:
  - target: {kind: Deployment, name: sparseprep}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --insecure}
