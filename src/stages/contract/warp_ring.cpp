#include "stages/contract/warp_ring.h"

namespace reprise::stages {

namespace {

// A mailbox counts a word in about a nanosecond. More are quicker by stores and a barrier.
constexpr int64_t kMostMailedWords = 512;

}  // namespace

WarpRing::WarpRing(StageWriter& writer, const Sizes& sizes)
    : warp(floor_div(writer.thread(), kWarpThreads)),
      lane(floor_mod(writer.thread(), kWarpThreads)),
      group(floor_div(lane, 4)),
      quarter(floor_mod(lane, 4)),
      writer_(writer),
      code_(writer.code),
      sizes_(sizes) {}

void WarpRing::start(int64_t first, int64_t end, const Visit& fill) {
  const auto first_fill = [&](const Index& turn) {
    code_.forgetting([&] { fill(turn + first); });
    code_.call("rp_close_copies()");
  };
  code_.loop(end - first, first_fill, Unroll::kNever);
}

// The loop stays rolled: weights push the code out of the L2 cache, so it must fit the caches of
// instructions. Every step closes a group, even an empty one, so that the number under way is
// known.
void WarpRing::take(int64_t first, int64_t count, const Visit& use, const Visit& fill) {
  const auto take_one = [&](const Index& turn) {
    const Index step = turn + first;
    code_.call(expr("rp_await_copies<{}>()", sizes_.slots - 1));
    code_.call("rp_warp_barrier(worker)");
    code_.forgetting([&] { use(step); });
    code_.call("rp_warp_barrier(worker)");
    when_within(code_, step + sizes_.slots, 0, sizes_.steps - 1, fill);
    code_.call("rp_close_copies()");
  };
  code_.loop(count, take_one, Unroll::kNever);
}

Index WarpRing::slot_of(const Index& step) const {
  return warp * sizes_.warp_bytes + floor_mod(step, sizes_.slots) * sizes_.slot_bytes;
}

void WarpRing::copy_rows(Operand& operand, const Index& step, int64_t runs,
                         const std::function<Cells(const Index&, const Index&)>& cells_of) {
  for (int64_t i = 0; i < runs; ++i) {
    const Indices item = delinearize(lane + i * kWarpThreads, {kWarpThreads, runs});
    stage_run(code_, operand, place_of(step, runs, item[0], item[1]),
              cells_of(row_at(item[0]), item[1]));
  }
}

Index WarpRing::row_at(const Index& place) {
  const Indices at = delinearize(place, {4, 4, 2});
  return at[1] * 8 + at[0] * 2 + at[2];
}

Index WarpRing::place_of(const Index& step, int64_t runs, const Index& place, const Index& run) {
  return slot_of(step) + permuted_offset(code_, DType::kBF16, runs, place, run);
}

Expr WarpRing::run_at(const Index& step, int64_t runs, const Index& place, const Index& run) {
  return expr("worker.shared + {}", offset_value(code_, place_of(step, runs, place, run)));
}

Expr WarpRing::floats_at(int64_t offset) {
  return code_.snapshot("float*", expr("(float*)(worker.shared + {})", offset));
}

void WarpRing::put_sums(const WarpSumSizes& sums, const Index& row, const Indices& columns,
                        const Exprs& values) {
  when_within(code_, row, 0, sums.rows - 1, [&](const Index& own) {
    Indices places;
    for (const Index& column : columns)
      places.push_back(warp * (sizes_.warp_bytes / 4) + own * sums.pitch() + column);
    code_.store(floats_at(0), DType::kF32, places, values);
  });
}

Expr WarpRing::total(const Expr& floats, const Index& first, int64_t count, int64_t stride) {
  Exprs tree;
  for (int64_t i = 0; i < count; ++i)
    tree.push_back(code_.load(floats, DType::kF32, first + i * stride));
  return fold_pairwise(tree,
                       [&](auto& a, auto& b) { return code_.let("float", expr("{} + {}", a, b)); });
}

void WarpRing::open_inbox(const WarpSumSizes& sums, const Index& rank, int64_t inbox_offset) {
  const Expr left = code_.value_of(Index(sums.rows * sums.columns) - rank * sums.owned());
  code_.when(code_.within(writer_.thread(), 0, 0), [&] {
    code_.call(
        expr("rp_open_mailbox(worker.shared + {0}, {1} * ({2} < 0 ? 0 : {2} < {3} ? {2} : {3}))",
             inbox_offset, 4 * sums.matrices * sums.split, left, sums.owned()));
  });
  code_.call("rp_announce_mailboxes(worker)");
}

void WarpRing::send_to(const Expr& block, int64_t inbox_offset, const Index& first,
                       const Exprs& values, bool by_mail) {
  const int64_t start = inbox_offset + kMailboxBytes;
  if (!by_mail) {
    const Expr inbox =
        code_.snapshot("float*", expr("(float*)(rp_shared_of(worker, {}) + {})", block, start));
    return code_.store(inbox, DType::kF32, run_of(first, std::ssize(values)), values);
  }
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    code_.call(expr("rp_send(worker, {}, {}, {}, rp_bits({}))", block,
                    offset_value(code_, (first + i) * 4 + start), inbox_offset, values[i]));
  }
}

void WarpRing::add_up(const WarpSumSizes& sums, int64_t width, const Index& rank,
                      int64_t inbox_offset,
                      const std::function<void(const std::vector<Totals>&)>& finish) {
  const int64_t threads = writer_.thread().max() + 1;
  const int64_t warps = threads / kWarpThreads / sums.matrices;
  const int64_t count = sums.rows * sums.columns / width;
  const int64_t owned = sums.split > 1 ? sums.owned() / width : count;
  writer_.barrier();
  const Expr parts = floats_at(0);
  const auto of_block = [&](int64_t matrix, const Index& item, int64_t i) {
    const Indices at = delinearize(item, {sums.rows, sums.columns / width});
    const int64_t stride = sizes_.warp_bytes / 4;
    return total(parts, at[0] * sums.pitch() + at[1] * width + i + matrix * warps * stride, warps,
                 stride);
  };
  const bool by_mail = sums.matrices * sums.rows * sums.columns <= kMostMailedWords;
  const auto send = [&](const std::vector<Place>& places) {
    const Index& item = places[0].position;
    const Expr owner = code_.value_of(floor_div(item, owned));
    for (int64_t matrix = 0; matrix < sums.matrices; ++matrix) {
      Exprs values;
      for (int64_t i = 0; i < width; ++i) values.push_back(of_block(matrix, item, i));
      const Index first = ((rank + matrix * sums.split) * owned + floor_mod(item, owned)) * width;
      code_.when(places[0].valid, [&] { send_to(owner, inbox_offset, first, values, by_mail); });
    }
  };
  if (sums.split > 1) {
    writer_.strided_loop(writer_.thread(), threads, count, 1, send);
    by_mail ? code_.call(expr("rp_receive(worker, {})", inbox_offset))
            : writer_.barrier(Scope::kCluster);
  }
  const Expr inbox = floats_at(inbox_offset + kMailboxBytes);
  writer_.strided_loop(writer_.thread(), threads, owned, 2, [&](const std::vector<Place>& places) {
    std::vector<Totals> runs;
    for (const Place& own : places) {
      const Place item = writer_.place(rank * owned + own.position, count);
      const Indices at = delinearize(item.position, {sums.rows, sums.columns / width});
      Totals& run =
          runs.emplace_back(Totals{at[0], at[1] * width, {}, both(own.valid, item.valid)});
      for (int64_t matrix = 0; matrix < sums.matrices; ++matrix) {
        Exprs& values = run.values.emplace_back();
        const Index first = (own.position + matrix * sums.split * owned) * width;
        for (int64_t i = 0; i < width; ++i) {
          values.push_back(sums.split > 1 ? total(inbox, first + i, sums.split, owned * width)
                                          : of_block(matrix, own.position, i));
        }
      }
    }
    finish(runs);
  });
}

void when_within(CodeWriter& code, const Index& index, int64_t min, int64_t max,
                 const std::function<void(const Index&)>& body) {
  code.when(code.within(index, min, max),
            [&] { code.forgetting([&] { body(narrowed(index, min, max)); }); });
}

}  // namespace reprise::stages
