// Unrolls the next loop, of at most 16 steps, so that the arrays it indexes can live in registers.
#pragma once

#ifdef __CUDA_ARCH__
#define STG_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define STG_UNROLL
#else
#define STG_UNROLL _Pragma("GCC unroll 16")
#endif
