# The GPU pool, for nodes whose default container runtime does not mount GPUs.
# It is a separate overlay because a cluster rejects a pod whose RuntimeClass does not exist.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../gpu]
patches:
  - target: {kind: Deployment, name: sparseprep}
    patch: |
      - {op: add, path: /spec/template/spec/runtimeClassName, value: nvidia}
