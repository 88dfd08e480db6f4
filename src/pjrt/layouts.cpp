#include "pjrt/layouts.h"

#include <xla/pjrt/c/pjrt_c_api_layouts_extension.h>

#include <algorithm>
#include <deque>
#include <mutex>

#include "base/text.h"
#include "pjrt/entry_points.h"
#include "pjrt/executables.h"

// NOLINTNEXTLINE(readability-identifier-naming)
struct PJRT_Layouts_MemoryLayout {
  reprise::Dims minor_to_major;
  // As XLA writes it: "{1,0}".
  std::string text;
};

namespace reprise::pjrt {
namespace {

// One for each rank, which is never destroyed.
PJRT_Layouts_MemoryLayout* row_major(size_t rank) {
  static std::mutex mutex;
  static auto* const layouts = new std::deque<PJRT_Layouts_MemoryLayout>;
  const std::scoped_lock lock(mutex);
  while (layouts->size() <= rank) {
    Dims axes = iota_dims(std::ssize(*layouts));
    std::ranges::reverse(axes);
    layouts->push_back({axes, strf("{{{}}}", join(axes, ","))});
  }
  return &(*layouts)[rank];
}

void give_layouts(const std::vector<TensorType>& types,
                  std::vector<PJRT_Layouts_MemoryLayout*>& kept,
                  PJRT_Layouts_MemoryLayout**& layouts, size_t& count) {
  kept.resize(types.size());
  std::ranges::transform(types, kept.begin(),
                         [](const TensorType& type) { return row_major(type.dims.size()); });
  layouts = kept.data();
  count = kept.size();
}

Dims with_unit_axes_in_place(Dims order, const TensorType& type) {
  Dims axes = iota_dims(type.rank());
  if (type.elements() == 0) return axes;
  std::erase_if(order, [&](int64_t axis) { return type.dims[axis] == 1; });
  for (auto next = order.begin(); int64_t & axis : axes) {
    if (type.dims[axis] > 1) axis = *next++;
  }
  return axes;
}

}  // namespace

Dims axes_of(std::span<const int64_t> byte_strides, const TensorType& type) {
  Dims axes = iota_dims(type.rank());
  if (byte_strides.empty() || type.elements() == 0) return axes;
  if (byte_strides.size() != axes.size()) throw InputError("expected a stride for each axis");
  std::ranges::stable_sort(axes, std::greater(), [&](int64_t axis) { return byte_strides[axis]; });
  int64_t stride = storage_bytes(type.dtype);
  for (size_t i = axes.size(); i-- > 0; stride *= type.dims[axes[i]]) {
    if (type.dims[axes[i]] > 1 && byte_strides[axes[i]] != stride) {
      throw Unimplemented("Reprise has no layouts with gaps between the elements");
    }
  }
  return with_unit_axes_in_place(axes, type);
}

Dims axes_of(const PJRT_Buffer_MemoryLayout* layout, const TensorType& type) {
  if (layout == nullptr) return iota_dims(type.rank());
  if (layout->type == PJRT_Buffer_MemoryLayout_Type_Strides) {
    return axes_of({layout->strides.byte_strides, layout->strides.num_byte_strides}, type);
  }
  if (layout->tiled.num_tiles > 0) throw Unimplemented("Reprise has no tiled layouts");
  const std::span order(layout->tiled.minor_to_major, layout->tiled.minor_to_major_size);
  if (!std::ranges::is_permutation(order, iota_dims(type.rank()))) {
    throw InputError("expected a layout that names each axis once");
  }
  return with_unit_axes_in_place({order.rbegin(), order.rend()}, type);
}

void define_layouts(PJRT_Api& api) {
  define(api.PJRT_Buffer_GetMemoryLayout, [](auto& call) {
    const Dims& axes = row_major(call.buffer->type.dims.size())->minor_to_major;
    call.layout.type = PJRT_Buffer_MemoryLayout_Type_Tiled;
    call.layout.tiled = {PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE, nullptr, axes.data(),
                         axes.size()};
  });
  auto& layouts = add_extension<PJRT_Layouts_Extension>(api, PJRT_Extension_Type_Layouts);
  define(layouts.PJRT_Layouts_MemoryLayout_Destroy, [](auto& /*call*/) {});
  define(layouts.PJRT_Layouts_MemoryLayout_Serialize, [](auto& call) {
    give_text(call.layout->text, call.serialized_bytes, call.serialized_bytes_size);
    call.serialized_layout = nullptr;
    call.serialized_layout_deleter = [](PJRT_Layouts_SerializedLayout*) {};
  });
  const auto by_rank = [](auto& call) { call.layout = row_major(call.num_dims); };
  define(layouts.PJRT_Layouts_PJRT_Client_GetDefaultLayout, by_rank);
  define(layouts.PJRT_Layouts_PJRT_Topology_GetDefaultLayout, by_rank);
  define(layouts.PJRT_Layouts_PJRT_Buffer_MemoryLayout,
         [](auto& call) { call.layout = row_major(call.buffer->type.dims.size()); });
  define(layouts.PJRT_Layouts_PJRT_Executable_GetOutputLayouts, [](auto& call) {
    PJRT_Executable& executable = *call.executable;
    give_layouts(executable.program->first().result_types, executable.results.layouts, call.layouts,
                 call.num_outputs);
  });
  define(layouts.PJRT_Layouts_PJRT_Executable_GetParameterLayouts, [](auto& call) {
    PJRT_Executable& executable = *call.executable;
    give_layouts(executable.program->first().argument_types, executable.arguments.layouts,
                 call.layouts, call.num_parameters);
  });
}

}  // namespace reprise::pjrt
