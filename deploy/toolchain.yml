# A current gRPC and all that builds against it, for the images, the wheel and `./dev check-current`.
channels: [conda-forge]
dependencies:
  - binutils
  - ccache=4
  - cmake=4.4
  - gxx=16
  - ninja=1
  - patchelf=0.19
  - sysroot_linux-64=2.28 # The oldest glibc that the wheel supports.

  - cli11=2.7
  - libgrpc=1.83
  - libhwy=1.4
  - nlohmann_json=3.12
  - prometheus-cpp=1.3
  - spdlog=1.17
  - tbb-devel=2023
  - xxhash=0.8
  - zlib=1

  # For the tests only.
  - gtest=1.18
