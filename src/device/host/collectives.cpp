#include "device/host/collectives.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "base/text.h"
#include "device/host/wire.h"

namespace reprise::host {
namespace {

using Bytes = std::span<std::byte>;

// `terms` holds several times as many elements as `sums`.
template <typename Stored, typename Widen, typename Narrow>
void add_up(Bytes terms, Bytes sums, const Widen& widen, const Narrow& narrow) {
  const auto* term = reinterpret_cast<const Stored*>(terms.data());
  auto* out = reinterpret_cast<Stored*>(sums.data());
  const size_t count = sums.size() / sizeof(Stored);
  const size_t all = terms.size() / sizeof(Stored);
  for (size_t i = 0; i < count; ++i) {
    auto sum = widen(term[i]);
    for (size_t j = i + count; j < all; j += count) sum += widen(term[j]);
    out[i] = static_cast<Stored>(narrow(sum));
  }
}

void add_up(DType dtype, Bytes terms, Bytes sums) {
  const std::identity same;
  if (is_narrow_float(dtype)) {
    return add_up<uint16_t>(
        terms, sums,
        [&](uint16_t bits) { return static_cast<float>(float_from_bits(dtype, bits)); },
        [&](float sum) { return float_to_bits(dtype, sum); });
  }
  if (dtype == DType::kF32) return add_up<float>(terms, sums, same, same);
  if (dtype == DType::kF64) return add_up<double>(terms, sums, same, same);
  if (bit_width(dtype) == 8) return add_up<uint8_t>(terms, sums, same, same);
  if (bit_width(dtype) == 32) return add_up<uint32_t>(terms, sums, same, same);
  expect(bit_width(dtype) == 64, "a collective adds a type that it cannot");
  add_up<uint64_t>(terms, sums, same, same);
}

// As equal as whole elements allow.
std::vector<Bytes> pieces_of(Bytes all, size_t count, size_t element_bytes = 1) {
  const size_t elements = all.size() / element_bytes;
  std::vector<Bytes> pieces(count);
  for (size_t i = 0; i < count; ++i) {
    const size_t first = elements * i / count;
    pieces[i] =
        all.subspan(first * element_bytes, (elements * (i + 1) / count - first) * element_bytes);
  }
  return pieces;
}

class HostTransport final : public Transport {
 public:
  HostTransport(int rank, std::unique_ptr<Wire> wire) : rank_(rank), wire_(std::move(wire)) {}

  void issue(const CollectiveThunk& thunk, const Bindings& bindings, void* /*stream*/) override {
    const Bytes result(bindings.address(thunk.result), thunk.result.bytes);
    if (thunk.kind == CollectiveKind::kRank) {
      std::memcpy(result.data(), &rank_, sizeof rank_);
      return;
    }
    const Bytes operand(bindings.address(thunk.operand), thunk.operand.bytes);
    if (thunk.kind == CollectiveKind::kPermute) return permute(thunk.groups, operand, result);
    const Dims* group = group_of(thunk, rank_);
    if (group == nullptr) return clear(result);
    const size_t size = group->size();
    switch (thunk.kind) {
      case CollectiveKind::kAllGather:
        return trade(*group, std::vector(size, operand), pieces_of(result, size));
      case CollectiveKind::kAllToAll:
        return trade(*group, pieces_of(operand, size), pieces_of(result, size));
      case CollectiveKind::kReduceScatter:
        return reduce_scatter(*group, thunk.dtype, pieces_of(operand, size), result);
      case CollectiveKind::kAllReduce:
        return all_reduce(*group, thunk.dtype, operand, result);
      default: {
        std::vector<Bytes> received(size);
        received[0] = result;
        return trade(*group, std::vector(size, group->front() == rank_ ? operand : Bytes()),
                     received);
      }
    }
  }

  void interrupt(const std::string& reason) override { wire_->interrupt(reason); }

 private:
  static void clear(Bytes bytes) { std::ranges::fill(bytes, std::byte{0}); }

  static void list(Messages& messages, int64_t peer, Bytes bytes) {
    if (!bytes.empty())
      messages.push_back({static_cast<int>(peer), bytes.data(), std::ssize(bytes)});
  }

  // With each member of the group, this rank included.
  void trade(const Dims& group, const std::vector<Bytes>& given, const std::vector<Bytes>& taken) {
    Messages sent;
    Messages received;
    for (size_t i = 0; i < group.size(); ++i) {
      if (group[i] != rank_) {
        list(sent, group[i], given[i]);
        list(received, group[i], taken[i]);
      } else if (given[i].data() != taken[i].data()) {
        std::ranges::copy(given[i], taken[i].begin());
      }
    }
    wire_->exchange(sent, received);
  }

  void reduce_scatter(const Dims& group, DType dtype, const std::vector<Bytes>& pieces, Bytes sum) {
    terms_.resize(group.size() * sum.size());
    trade(group, pieces, pieces_of(terms_, group.size()));
    add_up(dtype, terms_, sum);
  }

  void all_reduce(const Dims& group, DType dtype, Bytes operand, Bytes result) {
    const std::vector<Bytes> sums = pieces_of(result, group.size(), storage_bytes(dtype));
    const Bytes own = sums[std::ranges::find(group, rank_) - group.begin()];
    reduce_scatter(group, dtype, pieces_of(operand, group.size(), storage_bytes(dtype)), own);
    trade(group, std::vector(group.size(), own), sums);
  }

  void permute(const std::vector<Dims>& pairs, Bytes operand, Bytes result) {
    Messages sent;
    Messages received;
    for (const Dims& pair : pairs) {
      if (all_are(pair, rank_)) return trade({rank_}, {operand}, {result});
      if (pair[0] == rank_) list(sent, pair[1], operand);
      if (pair[1] == rank_) list(received, pair[0], result);
    }
    if (received.empty()) clear(result);
    wire_->exchange(sent, received);
  }

  const int32_t rank_;
  const std::unique_ptr<Wire> wire_;
  std::vector<std::byte> terms_;
};

std::string own_id_prefix() { return strf("host devices of process {}, ", getpid()); }

}  // namespace

std::string new_transport_id() {
  static std::atomic<int64_t> made = 0;
  std::string id = strf("{}number {}", own_id_prefix(), ++made);
  id.resize(kCommunicatorIdBytes);
  return id;
}

std::unique_ptr<Transport> open_transport(const Membership& membership) {
  if (membership.store) {
    return std::make_unique<HostTransport>(membership.rank,
                                           join_processes(membership, *membership.store));
  }
  if (!membership.id.starts_with(own_id_prefix())) {
    throw InputError("the id was not made by a host device of this process");
  }
  return std::make_unique<HostTransport>(membership.rank, join_threads(membership));
}

}  // namespace reprise::host
