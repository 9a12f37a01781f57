#pragma once

// Marks a function that is compiled for both CPU and GPU. It may call only functions so marked.
#ifdef __CUDACC__
#define SP_HOST_DEVICE __host__ __device__
#else
#define SP_HOST_DEVICE
#endif
