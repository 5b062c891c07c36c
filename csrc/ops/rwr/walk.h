// The scalar mathematics of one query, shared by the CPU and CUDA kernels.
//
// With c = 1 - restart, a step is  x = c P'z + gain * e.  `e` holds the restart weights and sums to
// 1. `z` is the part of x that goes on along the graph's edges. The rest, `returned`, goes back to
// the query: all of a dead end's mass, and the share r / (degree + r) of a node that is tied to an
// attached query with weight r. An attached query is one more scalar, `hub`, so no (N+1)-node graph
// is ever built.
#pragma once

#include <math.h>

#include "common/csr.h"
#include "ops/rwr/args.h"

namespace stg::walk {

template <class T>
STG_HD T at(const void* values, int64_t index) {
  return static_cast<const T*>(values)[index];
}

STG_HD uint64_t scramble(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// Sums over the whole graph.
struct GraphFacts {
  double volume = 0;             // the sum of all weights; NaN if one is negative or not finite
  double min_degree = HUGE_VAL;  // the least positive out-degree
  // Each edge adds a 64-bit hash that its mirror image takes away. So symmetry shows in one pass,
  // in any edge order, with no flag that could go stale when the weights change.
  uint64_t asymmetry = 0;

  // Takes in every `stride`th of a node's out-edges from `first` on, and returns their weight.
  template <class T>
  STG_HD double add_edges(const Csr& out, const T* weight, int32_t node, int first, int stride) {
    double degree = 0;
    for (int32_t k = out.start(node) + first, end = out.start(node + 1); k < end; k += stride) {
      const int32_t other = out.node[k];
      if (!out.in_range(other, out.edge[k])) continue;
      const double w = weight[out.edge[k]];
      degree += w >= 0 ? w : NAN;
      const uint64_t low = node < other ? node : other, high = low ^ node ^ other;
      const int sign = w == 0 ? 0 : (node < other) - (other < node);
      asymmetry += sign * scramble(scramble(high << 32 | low) ^ bit_cast<uint64_t>(w));
    }
    return degree;
  }

  STG_HD void add_degree(double degree) {
    volume += degree;
    if (degree > 0 && degree < min_degree) min_degree = degree;
  }

  STG_HD GraphFacts& merge(const GraphFacts& other) {
    volume += other.volume;
    min_degree = fmin(min_degree, other.min_degree);
    asymmetry += other.asymmetry;
    return *this;
  }
};

// Entry `m` of a query's restart weights, or of its relation vector.
template <class T>
struct Seed {
  int64_t node;
  T weight;  // 0 for padding, NaN for a node out of range

  STG_HD Seed(const RwrArgs& args, int64_t query, int64_t m) {
    node = args.seed_node ? args.seed_node[query * args.width + m] : m;
    weight = args.seed_weight ? at<T>(args.seed_weight, query * args.width + m) : T(1);
    if (uint64_t(node) >= uint64_t(args.nodes)) weight = node == -1 ? 0 : NAN;
  }
};

// Sums over one query's inputs.
struct QueryFacts {
  double total = 0;       // of the seeds' weights; NaN if one is negative or not finite
  double dead = 0;        // the part of `total` that lies on dead ends
  double energy = 0;      // of weight^2 / degree over the other seeds
  double centre = 0;      // backward: of gradient * score
  double dead_score = 0;  // backward: of the scores of dead ends

  // Takes in every `stride`th entry from `first` on.
  template <class T>
  STG_HD void add(const RwrArgs& args, int64_t query, int64_t first, int64_t stride) {
    for (int64_t m = first; m < args.width; m += stride) {
      const Seed<T> seed(args, query, m);
      const double w = seed.weight;
      if (w == 0) continue;
      total += w > 0 ? w : NAN;
      if (!(w > 0)) continue;
      if (args.degree[seed.node] > 0)
        energy += w * (w / args.degree[seed.node]);
      else
        dead += w;
    }
    for (int64_t node = first; args.gradient && node < args.columns; node += stride) {
      const double score = at<T>(args.score, query * args.columns + node);
      centre += score * at<T>(args.gradient, query * args.columns + node);
      if (node < args.nodes && args.degree[node] == 0) dead_score += score;
    }
  }

  STG_HD QueryFacts& merge(const QueryFacts& other) {
    total += other.total;
    dead += other.dead;
    energy += other.energy;
    centre += other.centre;
    dead_score += other.dead_score;
    return *this;
  }
};

// How a panel of queries iterates: at most `steps` sweeps, of which the last is a plain one.
struct Schedule {
  int steps;
  bool chebyshev;
};

// On a symmetric graph, k Chebyshev steps divide the error by cosh(k acosh(1/c)), in a norm
// weighted by degree. `spread` bounds the cost of going from there to the norm that `tol` is about.
STG_HD Schedule schedule_for(const RwrArgs& args, const GraphFacts& graph, double spread) {
  const double c = 1 - args.restart;
  const double steps = 1 + ceil(acosh(fmax(1.0, c * spread / args.tol)) / acosh(1 / c));
  if (graph.asymmetry == 0 && steps < args.max_steps) return {int(steps), true};
  return {int(args.max_steps), false};
}

// Whatever a query carries from step to step besides its vector.
struct Walker {
  double total, centre;  // as in QueryFacts
  double spread;         // as in schedule_for
  double scale;          // makes the finished row sum to 1, which removes the drift of rounding
  double hub, returned;
  double previous_hub, previous_returned;
  bool valid;

  STG_HD void start(const RwrArgs& args, const GraphFacts& graph, const QueryFacts& query) {
    total = query.total;
    valid = graph.volume + total < HUGE_VAL && (total > 0 || args.attached);
    centre = query.centre;
    hub = previous_hub = valid && args.attached;
    returned = previous_returned = valid && !args.attached ? query.dead / total : 0;
    if (!valid) {
      total = spread = 0;
    } else if (args.gradient) {  // the adjoint's error is measured by its largest entry
      spread = sqrt((graph.volume + args.attached * total) / graph.min_degree);
      returned = query.dead_score;
    } else if (args.attached) {
      spread = sqrt((graph.volume + 2 * total + 1) / (total + 1));
    } else if (query.dead > 0 && query.energy > 0) {
      spread = HUGE_VAL;  // the jump from a dead end to a live seed breaks the symmetry
    } else {
      spread = sqrt(graph.volume * query.energy) / total;
    }
  }

  // The factor on the normalised restart weights in the next sweep.
  STG_HD double gain(const RwrArgs& args) const {
    const double c = 1 - args.restart;
    return args.attached ? c * hub * total / (total + 1) : args.restart + c * returned;
  }

  // Ends a sweep that moved z by `change` in L1 and sent back `now_returned`. Returns the
  // change over that at which one more plain sweep brings the error under tol.
  STG_HD double end_sweep(const RwrArgs& args, double momentum, double change,
                          double now_returned) {
    const double c = 1 - args.restart;
    const double new_hub = previous_hub + momentum * (next_hub(args) - previous_hub);
    const double new_returned = previous_returned + momentum * (now_returned - previous_returned);
    change += fabs(new_hub - hub) + fabs(new_returned - returned);
    previous_hub = hub;
    previous_returned = returned;
    hub = new_hub;
    returned = new_returned;
    // Weak ties leave little mass on the graph, and that little must still be ranked.
    const double on_graph = args.attached ? total / (total + 1) : 1;
    return total == 0 ? 0 : c * c * change / on_graph / (args.restart * args.tol);
  }

  // The same, and true if that sweep is all that is left to do.
  STG_HD bool advance(const RwrArgs& args, double momentum, double change, double now_returned) {
    return end_sweep(args, momentum, change, now_returned) <= 1;
  }

  // Ends the last sweep, whose entries sum to `mass`, and leaves the query's own score in `hub`.
  STG_HD void finish(const RwrArgs& args, double mass) {
    hub = next_hub(args);
    scale = valid ? 1 / (mass + hub) : NAN;
    hub *= scale;
  }

 private:
  STG_HD double next_hub(const RwrArgs& args) const {
    if (!args.attached) return 0;
    return args.restart + (1 - args.restart) * (hub / (total + 1) + returned);
  }
};

// The backward pass solves  adjoint = source + onward * (c P adjoint)  for this source.
template <class T>
STG_HD T adjoint_source(const RwrArgs& args, const Walker& walker, int64_t query, int64_t node) {
  return walker.valid ? T(at<T>(args.gradient, query * args.columns + node) - walker.centre) : T(0);
}

// Turns a node's adjoint into gradients. A query that could not be solved passes none on.
template <class T>
STG_HD void store_gradients(const RwrArgs& args, const Walker& walker, int64_t query, int64_t node,
                            T adjoint) {
  const int64_t row = query * args.columns;
  const T value = T(1 - args.restart) * adjoint;
  const T mean = adjoint - adjoint_source<T>(args, walker, query, node);
  const T relation = args.attached ? at<T>(args.seed_weight, query * args.nodes + node) : T(0);
  const bool moves = walker.valid && args.degree[node] > 0;
  const T share = moves ? T(at<T>(args.score, row + node) / (args.degree[node] + relation)) : T(0);
  if (T* terms = static_cast<T*>(args.edge_terms)) {
    terms[(3 * node + kRwrShare) * args.queries + query] = share;
    terms[(3 * node + kRwrValue) * args.queries + query] = value;
    terms[(3 * node + kRwrMean) * args.queries + query] = mean;
  }
  if (!args.seed_grad) return;
  T& grad = static_cast<T*>(args.seed_grad)[query * args.nodes + node];
  if (!walker.valid) {
    grad = 0;
  } else if (args.attached) {  // a relation is an edge out of the query, and one out of the node
    const T hub_share = T(at<T>(args.score, row + args.nodes) / (walker.total + 1));
    grad = hub_share * (value + adjoint_source<T>(args, walker, query, args.nodes)) - share * mean;
  } else {
    grad = adjoint * T(walker.gain(args) / walker.total);
  }
}

// Whether a query's top k may hold this node.
template <class T>
STG_HD bool is_eligible(const RwrArgs& args, int64_t query, int64_t node) {
  if (args.allowed && !args.allowed[query * args.allowed_stride + node]) return false;
  if (args.attached) return true;
  const Seed<T> seed(args, query, args.seed_node ? 0 : node);
  return seed.node != node || seed.weight == 0;
}

// A node in a top-k list.
template <class T>
struct Ranked {
  T score;
  int32_t node;

  static STG_HD Ranked none() { return {0, -1}; }

  STG_HD bool beats(const Ranked& other) const {
    return score > other.score || (score == other.score && node < other.node);
  }
};

template <class T>
STG_HD void store_ranked(const RwrArgs& args, const Walker& walker, int64_t query, int64_t place,
                         Ranked<T> best) {
  static_cast<T*>(args.score)[query * args.columns + place] = walker.valid ? best.score : T(NAN);
  args.index[query * args.columns + place] = best.node;
}

}  // namespace stg::walk
