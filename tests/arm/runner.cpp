// Runs kernels on request, so that they can be tested on an emulated processor that has no Python.
//
// A request is the kernel's name and target, then each field: 8 bytes or, for a pointer, its offset
// within 64 bytes and what it points to. The reply is an error message, then the same buffers.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <exception>

#include "common/kernel.h"
#include "common/registry.h"

using namespace stg;

namespace {

constexpr int64_t kNull = -1, kAlignment = 64;

void receive(void* data, size_t bytes) {
  if (fread(data, 1, bytes, stdin) != bytes) exit(0);
}

int64_t receive_number() {
  int64_t number;
  receive(&number, sizeof number);
  return number;
}

std::string receive_text() {
  std::string text(receive_number(), '\0');
  receive(text.data(), text.size());
  return text;
}

void send(const std::string& text) {
  const int64_t size = text.size();
  fwrite(&size, sizeof size, 1, stdout);
  fwrite(text.data(), 1, size, stdout);
}

struct Buffer {
  std::vector<char> memory;
  char* data;
  size_t size;
};

void serve(const KernelEntry& kernel) {
  char args[kMaxArgsBytes] = {};
  std::vector<Buffer> buffers;
  for (const Field& field : kernel.fields) {
    int64_t value = receive_number();
    if (field.kind == FieldKind::pointer) {
      if (value == kNull) continue;
      const size_t size = receive_number();
      Buffer& buffer = buffers.emplace_back(Buffer{std::vector<char>(size + kAlignment), {}, size});
      buffer.data = buffer.memory.data() + (value - uintptr_t(buffer.memory.data())) % kAlignment;
      receive(buffer.data, size);
      value = int64_t(buffer.data);
    }
    memcpy(args + field.offset, &value, field.kind == FieldKind::flag ? 1 : sizeof value);
  }
  std::string failure;
  try {
    kernel.run(args, Context{1, nullptr});
  } catch (const std::exception& error) {
    failure = error.what();
  }
  send(failure);
  for (const Buffer& buffer : buffers) send({buffer.data, buffer.size});
  fflush(stdout);
}

}  // namespace

int main() {
  for (;;) {
    const std::string name = receive_text(), target = receive_text();
    const KernelEntry* found = nullptr;
    for (const KernelEntry& kernel : kernel_table()) {
      if (name == kernel.name && target == kernel.target) found = &kernel;
    }
    if (!found) return 1;
    serve(*found);
  }
}
