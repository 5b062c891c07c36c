// How an op's args.h declares its kernels. This is all the binding that a kernel needs:
//
//   struct ScaleArgs {
//     const void* x;  // [count]
//     void* y;        // [count]
//     int64_t count;
//     double factor;
//     Dtype dtype;
//     STG_FIELDS(x, y, count, factor, dtype)
//   };
//   STG_KERNEL(scale, ScaleArgs)
//
// A field is a pointer, int64_t, double, bool or Dtype. Python fills the fields by name. It checks
// the device and contiguity of each tensor, and its dtype unless the pointer is to void.
#pragma once

#include "common/dtype.h"

namespace stg {

struct Context {
  int threads;   // CPU: the most threads to use
  void* stream;  // CUDA: the stream to launch on
};

}  // namespace stg

#define STG_FIELDS(...)                                     \
  static const char* field_names() { return #__VA_ARGS__; } \
  template <class Visitor>                                  \
  void visit_fields(Visitor&& visitor) {                    \
    visitor(__VA_ARGS__);                                   \
  }

// Each kernel is `void name(const Args&, const Context&)`. These macros act only in registry.cpp.
#ifndef STG_CPU_KERNEL
#define STG_CPU_KERNEL(name, Args)   // cpu*.cpp, namespace stg::STG_ISA, built per instruction set
#define STG_CUDA_KERNEL(name, Args)  // *.cu, namespace stg::cuda
#define STG_HOST_KERNEL(name, Args)  // host*.cpp, namespace stg::host, built once
#endif
#define STG_KERNEL(name, Args) \
  STG_CPU_KERNEL(name, Args)   \
  STG_CUDA_KERNEL(name, Args)
