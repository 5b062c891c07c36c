// The per-edge MLP on the CPU, over a flat run of edges whose length is a multiple of kMlpStep.
// Several vectors go at a time, to hide the latency of FMA. tadg_sparse_edges uses this too.
#pragma once

#include <vector>

#include "cpu/parallel.h"
#include "cpu/simd.h"
#include "ops/tadg_edges/unit.h"

namespace stg::STG_ISA {

template <class A>
constexpr int kMlpStep = kRegisters / 8 * kLanes<A>;

template <class A>
struct Mlp {
  using Scores = A* const[kScores];

  std::vector<Unit<A>> units;

  explicit Mlp(int64_t hidden) : units(hidden) {}

  // `packed` is [graphs, hidden, kUnitSize].
  void select_graph(const A* packed, int64_t graph) {
    for (size_t h = 0; h < units.size(); ++h) {
      units[h] = Unit<A>(packed + (graph * units.size() + h) * kUnitSize);
    }
  }

  void forward(const Scores& scores, A* logits, int64_t count) const {
    constexpr int kBlock = kRegisters / 8;
    for (int64_t at = 0; at < count; at += kBlock * kLanes<A>) {
      Vec<A> inputs[kBlock][kScores], sums[kBlock] = {};
      load_scores(scores, at, inputs);
      for (const Unit<A>& unit : units) {
        STG_UNROLL
        for (int v = 0; v < kBlock; ++v) unit.forward(inputs[v], sums[v]);
      }
      STG_UNROLL
      for (int v = 0; v < kBlock; ++v) store(logits + at + v * kLanes<A>, sums[v]);
    }
  }

  // Replaces the scores by their gradients, and adds to `lane_moments`, [hidden, kMoments, lanes].
  void backward(const Scores& scores, const A* grad_logits, A* lane_moments, int64_t count) const {
    constexpr int kBlock = kRegisters / 16;
    for (int64_t at = 0; at < count; at += kBlock * kLanes<A>) {
      Vec<A> inputs[kBlock][kScores], grads[kBlock], grad_inputs[kBlock][kScores] = {};
      load_scores(scores, at, inputs);
      STG_UNROLL
      for (int v = 0; v < kBlock; ++v) grads[v] = load(grad_logits + at + v * kLanes<A>);
      A* stored = lane_moments;
      for (const Unit<A>& unit : units) {
        Vec<A> moments[kMoments];
        STG_UNROLL
        for (int m = 0; m < kMoments; ++m) moments[m] = load(stored + m * kLanes<A>);
        STG_UNROLL
        for (int v = 0; v < kBlock; ++v)
          unit.backward(inputs[v], grads[v], grad_inputs[v], moments);
        STG_UNROLL
        for (int m = 0; m < kMoments; ++m, stored += kLanes<A>) store(stored, moments[m]);
      }
      STG_UNROLL
      for (int v = 0; v < kBlock; ++v) {
        STG_UNROLL
        for (int c = 0; c < kScores; ++c) store(scores[c] + at + v * kLanes<A>, grad_inputs[v][c]);
      }
    }
  }

  // Adds the sums over the lanes to `moments`, and clears the lanes.
  void collect_moments(A* lane_moments, A* moments) const {
    for (size_t m = 0; m < units.size() * kMoments; ++m, lane_moments += kLanes<A>) {
      moments[m] += reduce_sum(load(lane_moments));
      store(lane_moments, Vec<A>{});
    }
  }

 private:
  template <int block>
  STG_INLINE static void load_scores(const Scores& scores, int64_t at,
                                     Vec<A> (&inputs)[block][kScores]) {
    STG_UNROLL
    for (int v = 0; v < block; ++v) {
      STG_UNROLL
      for (int c = 0; c < kScores; ++c) inputs[v][c] = load(scores[c] + at + v * kLanes<A>);
    }
  }
};

// Runs body(workspace, task) for tasks of `edges` edges each. Workspaces are allocated here, since
// the parallel region must not throw.
template <class Workspace, class Args, class Body>
void for_each_task(const Args& args, Context context, int64_t tasks, int64_t edges,
                   const Body& body) {
  const int64_t grain = ceil_div(int64_t{4096}, std::max<int64_t>(edges, 1));
  context.threads = std::min<int64_t>(context.threads, ceil_div(tasks, grain));
  std::vector<Workspace> workspaces;
  workspaces.reserve(context.threads);
  for (int thread = 0; thread < context.threads; ++thread) workspaces.emplace_back(args);
  parallel_for(context, tasks, grain, [&](int64_t begin, int64_t end, int thread) {
    for (int64_t task = begin; task < end; ++task) body(workspaces[thread], task);
  });
}

}  // namespace stg::STG_ISA
