// Fills the table of kernels by including every args.h with the STG_*_KERNEL macros switched on.
#include "common/registry.h"

#define STG_REGISTER(name, Args, target)                                                \
  namespace target {                                                                    \
  void name(const Args&, const Context&);                                               \
  static const bool name##_registered = add_kernel<Args, target::name>(#name, #target); \
  }

#ifdef STG_CUDA_BUILD
#define STG_CPU_KERNEL(name, Args)
#define STG_HOST_KERNEL(name, Args)
#define STG_CUDA_KERNEL(name, Args) STG_REGISTER(name, Args, cuda)
#else
#ifdef STG_AVX
#define STG_CPU_KERNEL(name, Args) \
  STG_REGISTER(name, Args, baseline) STG_REGISTER(name, Args, avx2) STG_REGISTER(name, Args, avx512)
#else
#define STG_CPU_KERNEL(name, Args) STG_REGISTER(name, Args, baseline)
#endif
#define STG_HOST_KERNEL(name, Args) STG_REGISTER(name, Args, host)
#define STG_CUDA_KERNEL(name, Args)
#endif

#include "common/kernel.h"

namespace stg {
namespace {

template <class T>
constexpr const char* element_name() {
  if constexpr (std::is_void_v<T>)
    return "";
  else if constexpr (std::is_same_v<T, float>)
    return "float32";
  else if constexpr (std::is_same_v<T, double>)
    return "float64";
  else if constexpr (std::is_same_v<T, bool>)
    return "bool";
  else if constexpr (std::is_same_v<T, uint8_t>)
    return "uint8";
  else {
    static_assert(std::is_integral_v<T> && sizeof(T) > 1, "torch has no such element type");
    return sizeof(T) == 8 ? "int64" : sizeof(T) == 4 ? "int32" : "int16";  // signed or not
  }
}

template <class T>
Field describe(const T& field, const void* args) {
  const size_t offset = reinterpret_cast<const char*>(&field) - static_cast<const char*>(args);
  if constexpr (std::is_pointer_v<T>) {
    return {FieldKind::pointer, element_name<std::remove_cv_t<std::remove_pointer_t<T>>>(), offset};
  } else if constexpr (std::is_same_v<T, int64_t>) {
    return {FieldKind::integer, "", offset};
  } else if constexpr (std::is_same_v<T, double>) {
    return {FieldKind::real, "", offset};
  } else if constexpr (std::is_same_v<T, bool>) {
    return {FieldKind::flag, "", offset};
  } else {
    static_assert(std::is_same_v<T, Dtype>, "a field is a pointer, int64_t, double, bool or Dtype");
    return {FieldKind::dtype, "", offset};
  }
}

template <class Args, void (*kernel)(const Args&, const Context&)>
bool add_kernel(const char* name, const char* target) {
  static_assert(sizeof(Args) <= kMaxArgsBytes && std::is_trivially_copyable_v<Args>);
  const auto run = [](const void* bytes, const Context& context) {
    Args args;
    memcpy(static_cast<void*>(&args), bytes, sizeof args);
    kernel(args, context);
  };
  Args probe{};
  probe.visit_fields([&](const auto&... fields) {
    kernel_table().push_back(
        {name, target, Args::field_names(), {describe(fields, &probe)...}, run});
  });
  return true;
}

}  // namespace
}  // namespace stg

#include "all_ops.h"

namespace stg {

std::vector<KernelEntry>& kernel_table() {
  static std::vector<KernelEntry> table;
  return table;
}

const char* source_stamp() { return STG_STAMP; }

std::vector<std::string> usable_targets() {
#ifdef STG_CUDA_BUILD
  return {"cuda"};
#else
  std::vector<std::string> targets{"baseline"};
#ifdef STG_AVX
#define STG_HAS __builtin_cpu_supports
  if (!(STG_HAS("avx2") && STG_HAS("fma") && STG_HAS("bmi2"))) return targets;
  targets.push_back("avx2");
  if (STG_HAS("avx512bw") && STG_HAS("avx512dq") && STG_HAS("avx512vl"))
    targets.push_back("avx512");
#endif
  return targets;
#endif
}

}  // namespace stg
