#include "ops/rwr/layout.h"

namespace stg::host {

void rwr_scratch(const RwrScratchArgs& args, const Context&) {
  dispatch_wide_dtype(args.dtype, [&](auto tag) {
    *args.bytes = walk::Layout(args.nodes, args.capacity, args.queries, sizeof tag).bytes;
  });
}

}  // namespace stg::host
