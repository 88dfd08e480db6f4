#include "device/host/attention.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <span>
#include <vector>

namespace reprise::host {
namespace {

using enum AttentionCall::Tensor;

// A dense copy of a tensor of [batch, heads, positions, features].
class Heads {
 public:
  Heads(const Routine& routine, AttentionCall::Tensor tensor)
      : dtype_(routine.dtype), dims_(routine.heads_dims(tensor)), numbers_(product(dims_)) {}

  std::span<double> row(int64_t batch, int64_t head, int64_t position) {
    return std::span(numbers_).subspan(((batch * dims_[1] + head) * dims_[2] + position) * dims_[3],
                                       dims_[3]);
  }

  void read(const uint16_t* from, const HeadsView& view) {
    for (int64_t i = 0; i < std::ssize(numbers_); ++i)
      numbers_[i] = float_from_bits(dtype_, from[place(i, view)]);
  }

  void write(uint16_t* to, const HeadsView& view) const {
    for (int64_t i = 0; i < std::ssize(numbers_); ++i)
      to[place(i, view)] = static_cast<uint16_t>(float_to_bits(dtype_, numbers_[i]));
  }

 private:
  int64_t place(int64_t i, const HeadsView& view) const {
    const int64_t row = i / dims_[3];
    return view.offset + row / dims_[2] / dims_[1] * view.strides[0] +
           row / dims_[2] % dims_[1] * view.strides[1] + row % dims_[2] * view.strides[2] +
           i % dims_[3];
  }

  DType dtype_;
  Dims dims_;
  std::vector<double> numbers_;
};

double inner_product(std::span<const double> a, std::span<const double> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

void add_multiple(std::span<double> sum, double factor, std::span<const double> row) {
  for (size_t i = 0; i < sum.size(); ++i) sum[i] += factor * row[i];
}

class Attention {
 public:
  Attention(const Routine& routine, const RoutineOperands& operands)
      : routine_(routine), call_(routine.attention), operands_(operands), scale_(call_.scale()) {
    for (const auto tensor : {kQueries, kKeys, kValues, kOutputGradient, kOutput}) {
      if (routine.kind == RoutineKind::kAttention && tensor > kValues) break;
      inputs_.emplace_back(routine, tensor)
          .read(operands.whole_operand<uint16_t>(tensor),
                tensor == kOutput ? routine.dense_view(kOutput) : call_.views[tensor]);
    }
  }

  void run() {
    const bool is_forward = routine_.kind == RoutineKind::kAttention;
    const std::vector tensors =
        is_forward ? std::vector{kOutput} : std::vector{kQueries, kKeys, kValues};
    for (const auto tensor : tensors) results_.emplace_back(routine_, tensor);
    float* statistic = is_forward ? operands_.result<float>(1) : operands_.whole_operand<float>(5);
    for (batch_ = 0; batch_ < routine_.batch; ++batch_) {
      for (head_ = 0; head_ < call_.heads; ++head_) {
        for (query_ = 0; query_ < routine_.rows; ++query_, ++statistic)
          is_forward ? attend(*statistic) : pull_back(*statistic);
      }
    }
    for (size_t i = 0; i < tensors.size(); ++i)
      results_[i].write(operands_.result<uint16_t>(i), routine_.dense_view(tensors[i]));
  }

 private:
  std::span<double> of_query(Heads& tensor) const { return tensor.row(batch_, head_, query_); }
  std::span<double> of_key(Heads& tensor, int64_t key) const {
    return tensor.row(batch_, head_ / (call_.heads / call_.key_heads), key);
  }
  int64_t first_key() const { return std::max<int64_t>(query_ - call_.most_behind, 0); }
  int64_t end_key() const { return std::min(query_ + call_.most_ahead + 1, routine_.columns); }
  double score(int64_t key) {
    return scale_ * inner_product(of_query(inputs_[kQueries]), of_key(inputs_[kKeys], key));
  }

  void attend(float& log_sum_exp) {
    std::vector<double> scores;
    for (int64_t key = first_key(); key < end_key(); ++key) scores.push_back(score(key));
    const double highest = std::ranges::max(scores);
    double sum = 0;
    for (const double one : scores) sum += std::exp(one - highest);
    for (int64_t key = first_key(); key < end_key(); ++key) {
      add_multiple(of_query(results_[0]), std::exp(scores[key - first_key()] - highest) / sum,
                   of_key(inputs_[kValues], key));
    }
    log_sum_exp = static_cast<float>(highest + std::log(sum));
  }

  void pull_back(float log_sum_exp) {
    const std::span<double> gradient = of_query(inputs_[kOutputGradient]);
    const double mean = inner_product(gradient, of_query(inputs_[kOutput]));
    for (int64_t key = first_key(); key < end_key(); ++key) {
      const double weight = std::exp(score(key) - log_sum_exp);
      const double slope =
          scale_ * weight * (inner_product(gradient, of_key(inputs_[kValues], key)) - mean);
      add_multiple(of_query(results_[kQueries]), slope, of_key(inputs_[kKeys], key));
      add_multiple(of_key(results_[kKeys], key), slope, of_query(inputs_[kQueries]));
      add_multiple(of_key(results_[kValues], key), weight, gradient);
    }
  }

  const Routine& routine_;
  const AttentionCall& call_;
  const RoutineOperands& operands_;
  double scale_;
  std::vector<Heads> inputs_;
  std::vector<Heads> results_;
  int64_t batch_ = 0;
  int64_t head_ = 0;
  int64_t query_ = 0;
};

}  // namespace

void run_attention(const Routine& routine, const RoutineOperands& operands) {
  Attention(routine, operands).run();
}

}  // namespace reprise::host
