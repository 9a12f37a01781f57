# docker build -t sparseprep:0.2.0 .
# docker build -t sparseprep:0.2.0-cuda --target cuda .

FROM mambaorg/micromamba:2.9.0 AS toolchain
USER root
WORKDIR /src
ENV CCACHE_DIR=/ccache PATH=/src/build/toolchain/bin:$PATH
COPY deploy/toolchain.yml deploy/
RUN micromamba create --yes --quiet --prefix /src/build/toolchain --file deploy/toolchain.yml

FROM toolchain AS build-cpu
COPY . .
RUN --mount=type=cache,target=/ccache bash deploy/build-server.sh /out

FROM toolchain AS build-cuda
# nvcc has a separate prefix, because it needs an older GCC than the toolchain's. Its glibc headers
# must be those of the toolchain, which links its object.
RUN micromamba create --yes --quiet --prefix /nvcc --channel conda-forge cuda-nvcc=13.0 sysroot_linux-64=2.28
ENV CUDACXX=/nvcc/bin/nvcc CUDAHOSTCXX=/nvcc/bin/x86_64-conda-linux-gnu-g++
COPY . .
RUN --mount=type=cache,target=/ccache bash deploy/build-server.sh /out -DSPARSEPREP_CUDA=ON

FROM debian:12-slim AS runtime
COPY --from=toolchain /src/build/toolchain/ssl/cacert.pem /etc/ssl/certs/ca-certificates.crt
# Other hosts can reach this address, so `serve` starts only with TLS or --insecure.
ENV PATH=/opt/sparseprep/bin:$PATH SPARSEPREP_LISTEN=0.0.0.0:50051 SPARSEPREP_METRICS=0.0.0.0:9464
USER 65532:65532
EXPOSE 50051 9464
HEALTHCHECK --interval=10s --timeout=6s --start-period=30s CMD ["sparseprep", "health"]
ENTRYPOINT ["sparseprep"]
CMD ["serve"]

# The CUDA runtime is linked statically, and the host mounts its driver.
FROM runtime AS cuda
COPY --from=build-cuda /out /opt/sparseprep
ENV SPARSEPREP_DEVICE=cuda NVIDIA_DRIVER_CAPABILITIES=compute LD_LIBRARY_PATH=/usr/local/nvidia/lib64

FROM runtime AS cpu
COPY --from=build-cpu /out /opt/sparseprep
