// Defines `Execute(system, job)` for every kind of Job.
#pragma once

// IWYU pragma: begin_exports
#include "core/cuda/kernels/encode.h"
#include "core/cuda/kernels/mask.h"
#include "core/cuda/kernels/match.h"
#include "core/cuda/kernels/partition.h"
// IWYU pragma: end_exports
