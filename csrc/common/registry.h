// The table of the kernels in one compiled module.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace stg {

struct Context;

enum class FieldKind { pointer, integer, real, flag, dtype };

struct Field {
  FieldKind kind;
  const char* element;  // torch's name for what a pointer points to; empty for void
  size_t offset;
};

constexpr size_t kMaxArgsBytes = 512;

struct KernelEntry {
  const char* name;
  const char* target;  // an instruction set, "host" or "cuda"
  const char* field_names;
  std::vector<Field> fields;
  void (*run)(const void* args, const Context& context);
};

std::vector<KernelEntry>& kernel_table();
const char* source_stamp();
// The targets that this module holds and this machine can run, fastest last.
std::vector<std::string> usable_targets();

}  // namespace stg
