// Constants of the segment registration protocol, which docs/wire.md describes.
#pragma once

#include <cstddef>

namespace sparseprep {

// The path of the segment registry's socket is the gRPC socket's path plus this suffix.
inline constexpr char kRegistrySocketSuffix[] = ".shm";

// The first byte of a packet is one of these opcodes.
inline constexpr char kRegisterOpcode = 'R';
inline constexpr char kUnregisterOpcode = 'F';

inline constexpr size_t kTokenBytes = 16;

}  // namespace sparseprep
