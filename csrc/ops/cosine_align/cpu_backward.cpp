// Parallel over the batch, or over the nodes of one item when the batch is short.
//
// A node's gradient comes from its own match and from the nodes that picked it. It gathers those in
// ascending order, so nothing is scattered and the sum is the same at any thread count.
#include "cpu/pages.h"
#include "ops/cosine_align/args.h"
#include "ops/cosine_align/formulas.h"
#include "ops/cosine_align/rows.h"

namespace stg::STG_ISA {
namespace {

using namespace cosine;
using namespace cosine_rows;

template <class T, bool fuse>
class alignas(64) Gatherer {
  using A = Acc<T>;

 public:
  Gatherer(const CosineAlignBackwardArgs& args, const Context& context)
      : args_(args),
        context_(context),
        channels_(args.channels),
        vectors_(ceil_div(channels_, kLanes<A>)),
        pairs_(buffer<Pair<A>>(args.nodes)),
        first_picker_(buffer<int32_t>(args.nodes)),
        next_picker_(buffer<int32_t>(args.nodes)),
        sums_(buffer<Vec<A>>(context.threads * vectors_)) {}

  void run(int64_t item) {
    const int64_t first = item * args_.nodes;
    z_ = static_cast<const T*>(args_.z) + first * channels_;
    grad_ = static_cast<const T*>(args_.grad) + first * (fuse ? channels_ : 1);
    index_ = args_.index + first;
    T* grad_z = static_cast<T*>(args_.grad_z) + first * channels_;

    std::fill_n(first_picker_.get(), args_.nodes, -1);
    for (int32_t node = int32_t(args_.nodes) - 1; node >= 0; --node) {
      if (has_match(node)) next_picker_[node] = std::exchange(first_picker_[index_[node]], node);
    }
    parallel_for(context_, args_.nodes, 512, [&](int64_t begin, int64_t end, int) {
      Lookahead output(static_cast<const T*>(args_.grad_z), item, args_, context_);
      for (int64_t node = begin; node < end; ++node) {
        output.fetch(channels_ * sizeof(T));
        if (has_match(node)) pairs_[node] = measure(node);
      }
    });
    parallel_for(context_, args_.nodes, 512, [&](int64_t begin, int64_t end, int thread) {
      Lookahead next_z(static_cast<const T*>(args_.z), item + 1, args_, context_), next_grad;
      if (fuse) next_grad = {static_cast<const T*>(args_.grad), item + 1, args_, context_};
      for (int64_t node = begin; node < end; ++node) {
        next_z.fetch(channels_ * sizeof(T));
        next_grad.fetch(channels_ * sizeof(T));
        gather(node, sums_.get() + thread * vectors_, grad_z + node * channels_);
      }
    });
  }

 private:
  bool has_match(int64_t node) const { return uint64_t(index_[node]) < uint64_t(args_.nodes); }

  STG_INLINE Pair<A> measure(int64_t node) const {
    const T *own = z_ + node * channels_, *match = z_ + index_[node] * channels_;
    Vec<A> own_square{}, match_square{}, dot{}, grad_score{};
    for_each_span<A>(0, channels_, [&](auto span) {
      const Vec<A> a = span.read(own), b = span.read(match);
      own_square += a * a;
      match_square += b * b;
      dot += a * b;
      if constexpr (fuse) grad_score += b * span.read(grad_ + node * channels_);
    });
    return Pair<A>::from_sums(reduce_sum(own_square), reduce_sum(match_square), reduce_sum(dot),
                              fuse ? reduce_sum(grad_score) : A(grad_[node]));
  }

  STG_INLINE void gather(int64_t node, Vec<A>* sums, T* target) const {
    const int64_t channels = channels_;
    const T* self = z_ + node * channels;
    const auto sum_at = [&](auto span) -> Vec<A>& { return sums[uint64_t(span.at) / kLanes<A>]; };
    if (has_match(node)) {
      const Pair<A> pair = pairs_[node];
      const T* match = z_ + index_[node] * channels;
      for_each_span<A>(0, channels, [&](auto span) {
        sum_at(span) = pair.own_gradient(span.read(self), span.read(match));
      });
    } else {
      std::fill_n(sums, vectors_, Vec<A>{});
    }
    for (int64_t picker = first_picker_[node]; picker >= 0; picker = next_picker_[picker]) {
      const Pair<A> pair = pairs_[picker];
      for_each_span<A>(0, channels, [&](auto span) {
        Vec<A> term = pair.match_gradient(span.read(z_ + picker * channels), span.read(self));
        if constexpr (fuse) term += score_of(pair.cosine) * span.read(grad_ + picker * channels);
        sum_at(span) += term;
      });
    }
    for_each_span<A>(0, channels, [&](auto span) { span.write(target, sum_at(span)); });
  }

  const CosineAlignBackwardArgs& args_;
  const Context context_;
  const int64_t channels_, vectors_;
  std::unique_ptr<Pair<A>[]> pairs_;
  std::unique_ptr<int32_t[]> first_picker_, next_picker_;  // a linked list per node, ended by -1
  std::unique_ptr<Vec<A>[]> sums_;                         // [threads, vectors_]
  const T *z_ = nullptr, *grad_ = nullptr;                 // this item's
  const int64_t* index_ = nullptr;
};

}  // namespace

void cosine_align_backward(const CosineAlignBackwardArgs& args, const Context& context) {
  const double nanoseconds = args.nodes * (10 + args.channels / 4.0);
  dispatch_dtype(args.dtype, [&](auto tag) {
    prefer_huge_pages(args.grad_z, args.batch * args.nodes * args.channels * sizeof tag);
    dispatch_bool(args.fuse, [&](auto fuse) {
      for_each_item<Gatherer<decltype(tag), decltype(fuse)::value>>(args, context, args.batch,
                                                                    nanoseconds);
    });
  });
}

}  // namespace stg::STG_ISA
