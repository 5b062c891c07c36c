// Trying momentum on a directed graph, on the CPU.
//
// A graph of nearest neighbours is almost symmetric, and converges in under half the sweeps with
// momentum. One with long directed cycles diverges. So momentum lasts only while it beats the rate
// that plain sweeps guarantee. Plain sweeps then finish, as many as their first change calls for,
// which bounds the error whatever came before.
#pragma once

#include <climits>

#include "ops/rwr/sweep.h"

namespace stg::walk {

class MomentumTrial {
 public:
  MomentumTrial(const RwrArgs& args, bool allowed)
      : onward_(1 - args.restart), max_steps_(args.max_steps), phase_(allowed ? kBefore : kOver) {}

  // After a checked sweep whose change is `excess` times that at which every query has converged.
  void observe(Step& step, double excess) {
    const double rate = pow(excess / last_excess_, 1.0 / (step.number - last_number_));
    last_excess_ = excess, last_number_ = step.number;
    if (phase_ == kBefore && step.number == kFirstSweep) {
      phase_ = kOver;
      if (!(rate > kSlowRate * onward_ && excess * pow(rate, kWorthwhile) > 1)) return;
      const double radius = onward_ * (1 - kMargin * (1 - onward_));
      step.trial_momentum = 2 / (1 + sqrt(1 - radius * radius));
      step.schedule.steps = INT_MAX;
      phase_ = kRunning;
    } else if (phase_ == kRunning && !(rate < onward_ && excess > kNearlyDone)) {
      step.trial_momentum = 0;
      step.trial_end = step.number + 1;
      phase_ = kEnding;
    } else if (phase_ == kEnding) {
      const double needed = ceil(log(fmax(excess, 1)) / -log(onward_));
      step.schedule.steps = step.number + 1 + int(fmin(needed, 4 * max_steps_ + 1000));
      phase_ = kOver;
    }
  }

 private:
  static constexpr int kFirstSweep = 8;
  static constexpr double kSlowRate = 0.8;   // of plain sweeps so far, over the guaranteed rate
  static constexpr double kWorthwhile = 16;  // plain sweeps still to come, at that rate
  static constexpr double kMargin = 0.3;     // less momentum than a real spectrum would take
  static constexpr double kNearlyDone = 3;   // below this excess, float32 rounding takes over

  enum Phase { kBefore, kRunning, kEnding, kOver };
  const double onward_, max_steps_;
  Phase phase_;
  double last_excess_ = 1;
  int last_number_ = 0;
};

}  // namespace stg::walk
