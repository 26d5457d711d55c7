#include "backend/gpu/gpu_backend.h"
#include "base/error.h"
#include "formats/quant/rotation.h"

namespace zubda::gpu {
namespace {

/// Marks an address as an offset into tables that are not on their way yet.
constexpr Address kPending = Address{1} << 63;
// Together, these keep a launch's tables within Stream::kLeastTableBytes.
constexpr size_t kMostStreamedPanels = 2048;
constexpr size_t kMostPendingBytes = 128 << 10;
constexpr size_t kMostProducts = 1024;

/// Some panels of a projection, with where their entries and those of its factor lie.
struct Piece {
  size_t panels;
  Address entries[2];
};

class Projector {
 public:
  explicit Projector(const Workshop& workshop) : workshop_(workshop), stream_(workshop.stream) {}

  void add(const ProjectionGroup& group, std::span<const Projection> projections) {
    const Matrix& matrix = projections[0].linear->matrix;
    const size_t tokens = group.tokens();
    const size_t stride = prepared_floats(matrix.columns);
    const size_t bytes = tokens * stride * sizeof(float);
    if (bytes > workshop_.layout.inputs || (tokens > kMostFusedTokens && workshop_.layout.slice == 0))
      fail("a product of {} tokens by {} columns is more than was planned for", tokens, matrix.columns);
    const bool raw = tokens <= kMostFusedTokens && group.picks.empty() && takes_raw_input(matrix) &&
                     address_of(group.in) % 16 == 0;
    if (tokens > kMostFusedTokens || prepared_bytes_ + bytes > workshop_.layout.inputs) {
      launch();
      prepared_bytes_ = 0;
    }
    const Address in = raw ? address_of(group.in)
                           : workshop_.scratch + std::exchange(prepared_bytes_, prepared_bytes_ + bytes);
    if (!raw) {
      inputs_.push_back({address_of(group.in), pend(std::as_bytes(group.picks)),
                         address_of(matrix.input_scales), in, narrow(group.in.stride), narrow(tokens),
                         narrow(matrix.columns), matrix.takes(InputForm::kRotatedInt8)});
    }
    if (tokens > kMostFusedTokens) launch(many_form());
    for (const Projection& projection : projections)
      tokens > kMostFusedTokens ? run_slices(projection, tokens)
                                : add_products(projection, in, raw ? group.in.stride : stride, tokens);
  }

  void launch(uint input_form = kAsBytes) {
    stream_.reserve(pending_.size() + inputs_.size() * sizeof(Input) + products_.size() * sizeof(Product));
    const Address base = stream_.add_table(pending_);
    ProductShapes shapes;
    for (Input& input : inputs_) {
      input.picks = placed(input.picks, base);
      shapes.include(input);
    }
    for (Product& product : products_) {
      product.panels = placed(product.panels, base);
      product.factor_panels = placed(product.factor_panels, base);
      shapes.include(product);
    }
    shapes.launch_inputs(stream_, stream_.add_table(inputs_), inputs_.size(), input_form);
    shapes.launch_products(stream_, stream_.add_table(products_), products_.size());
    inputs_.clear();
    products_.clear();
    pending_.clear();
    loans_.give_back();
  }

 private:
  static Address placed(Address address, Address base) {
    return (address & kPending) != 0 ? address - kPending + base : address;
  }
  uint many_form() const { return workshop_.layout.tensor_cores ? kTimesScales : kAsFloats; }

  Address pend(std::span<const std::byte> bytes) {
    if (bytes.empty()) return 0;
    const Address address = kPending + pending_.size();
    pending_.insert(pending_.end(), bytes.begin(), bytes.end());
    pending_.resize(round_up(pending_.size(), sizeof(Address)));
    return address;
  }

  /// Zeros unless both the matrix and its factor are pinned.
  static Piece pinned_entries(const Use& use) {
    PanelSource& source = source_of(*use.matrix);
    if (!source.is_pinned(*use.matrix) || (use.beside != nullptr && !source.is_pinned(*use.beside)))
      return {};
    return {use.matrix->panels(),
            {source.entries_of(*use.matrix), use.beside != nullptr ? source.entries_of(*use.beside) : 0}};
  }

  /// As many of the panels [first, end) as can be had at once.
  Piece take(const Use& use, const Piece& pinned, size_t first, size_t end) {
    const auto from_first = [&](Address entries) {
      return entries == 0 ? 0 : entries + first * sizeof(Address);
    };
    if (pinned.panels != 0)
      return {end - first, {from_first(pinned.entries[0]), from_first(pinned.entries[1])}};
    std::vector<Address> own;
    std::vector<Address> beside;
    end = std::min(end, first + kMostStreamedPanels);
    for (size_t panel = first; panel < end && !loans_.are_full();) {
      for (const size_t stop = std::min(end, panel + use.stretch_at(panel)); panel < stop; ++panel) {
        own.push_back(loans_.borrow(*use.matrix, panel));
        if (use.beside != nullptr) beside.push_back(loans_.borrow(*use.beside, panel));
      }
    }
    return {own.size(), {pend(std::as_bytes(std::span(own))), pend(std::as_bytes(std::span(beside)))}};
  }

  void add_products(const Projection& projection, Address in, size_t stride, size_t tokens) {
    const Use use = projection.use();
    const Piece pinned = pinned_entries(use);
    for (size_t first = 0; first < use.matrix->panels();) {
      if (loans_.are_full() || pending_.size() > kMostPendingBytes || products_.size() >= kMostProducts)
        launch();
      const Piece piece = take(use, pinned, first, use.matrix->panels());
      for (size_t token = 0; token < tokens; token += kFewTokens) {
        Product& product = products_.emplace_back(
            describe(projection, first, piece.panels, std::min<size_t>(kFewTokens, tokens - token)));
        product.panels = piece.entries[0];
        product.factor_panels = piece.entries[1];
        product.in = in + token * stride * sizeof(float);
        product.in_stride = narrow(stride);
        product.out += token * projection.out.stride * sizeof(float);
      }
      first += piece.panels;
    }
  }

  /// A slice has the rows of the panels [first, end), and then as many of the factor's.
  void decode_slice(const Use& use, const Piece& pinned, size_t first, size_t end) {
    const size_t tiles = tiles_in(use.matrix->columns);
    const size_t panel_bytes = kPanelRows * tiles * kPreparedTile * sizeof(float);
    for (size_t panel = first; panel < end;) {
      const Piece piece = take(use, pinned, panel, end);
      const Address base = stream_.only_table<std::byte>(pending_);
      for (size_t half = 0; half < 2 && piece.entries[half] != 0; ++half) {
        const Address out = workshop_.scratch + workshop_.layout.inputs +
                            (half * (end - first) + panel - first) * panel_bytes;
        stream_.launch(Kernel::decode_panels, {piece.panels, divide_up(tiles, kSlices)},
                       DecodeArguments{placed(piece.entries[half], base), out, narrow(tiles), many_form(),
                                       all_levels()});
      }
      pending_.clear();
      loans_.give_back();
      panel += piece.panels;
    }
  }

  void run_slices(const Projection& projection, size_t tokens) {
    const ScratchLayout& layout = workshop_.layout;
    const Use use = projection.use();
    const Piece pinned = pinned_entries(use);
    const size_t tiles = tiles_in(use.matrix->columns);
    const size_t stride = tiles * kPreparedTile;
    const size_t halves = use.beside != nullptr ? 2 : 1;
    const size_t most =
        std::min(layout.slice_rows, layout.slice / (stride * sizeof(float))) / (halves * kPanelRows);
    const size_t step = divide_up(use.matrix->panels(), divide_up(use.matrix->panels(), most));
    const Address slice = workshop_.scratch + layout.inputs;
    const Address sums = slice + layout.slice;
    for (size_t first = 0; first < use.matrix->panels(); first += step) {
      const size_t panels = std::min(step, use.matrix->panels() - first);
      const size_t rows = halves * panels * kPanelRows;
      decode_slice(use, pinned, first, first + panels);
      if (layout.tensor_cores) {
        stream_.multiply({slice, workshop_.scratch, sums, sums + layout.sums, rows, tokens, tiles * kTile,
                          stride, layout.workspace});
      } else {
        stream_.launch(Kernel::multiply_tiles, {divide_up(tokens, kOutputTile), divide_up(rows, kOutputTile)},
                       TileArguments{slice, workshop_.scratch, sums, narrow(rows), narrow(tokens),
                                     narrow(tiles), use.matrix->takes(InputForm::kRotatedInt8)});
      }
      const Product product = describe(projection, first, panels, tokens);
      stream_.launch(Kernel::finish_product, {tokens, divide_up(product.rows, kThreads)},
                     FinishArguments{product, sums, narrow(rows), narrow(halves == 2 ? rows / 2 : 0)});
    }
  }

  const Workshop& workshop_;
  Stream& stream_;
  std::vector<Input> inputs_;
  std::vector<Product> products_;
  std::vector<std::byte> pending_;
  size_t prepared_bytes_ = 0;
  Loans loans_;
};

}  // namespace

ScratchLayout::ScratchLayout(const Workload& workload, bool on_tensor_cores) : tensor_cores(on_tensor_cores) {
  constexpr size_t kMostSliceRows = 4096;
  constexpr size_t kMostSliceBytes = 128 << 20;
  const auto aligned = [](size_t bytes) { return round_up(bytes, DeviceArena::kAlignment); };
  const size_t row_bytes = prepared_floats(workload.widest_input) * sizeof(float);
  slice_rows =
      tensor_cores ? kMostSliceRows : std::min(kMostSliceRows, round_up(2 * workload.tokens, kOutputTile));
  inputs = aligned(std::max(workload.tokens * row_bytes, ExpertTable::scratch_bytes(workload)));
  if (workload.tokens > kMostFusedTokens) {
    slice = aligned(std::max(kOutputTile * row_bytes, std::min(kMostSliceBytes, slice_rows * row_bytes)));
    sums = workload.tokens * slice_rows * sizeof(float);
    // For large matrices, the 32 MiB that NVIDIA advises on Hopper.
    workspace = tensor_cores ? std::clamp<size_t>(aligned(slice / 4), 4 << 20, 32 << 20) : 0;
  }
  total = std::max(inputs + slice + sums + workspace, aligned(attention_scratch_bytes(workload)));
}

Product describe(const Projection& projection, size_t first_panel, size_t panels, size_t tokens) {
  const Matrix& matrix = projection.linear->matrix;
  const size_t first = first_panel * kPanelRows;
  const auto from_first = [&](Buffer buffer) {
    return buffer.empty() ? 0 : address_of(buffer) + first * sizeof(float);
  };
  Product product = {};
  product.bias = from_first(projection.linear->bias);
  product.factor_bias = projection.factor != nullptr ? from_first(projection.factor->bias) : 0;
  product.out = from_first(projection.out.buffer);
  product.out_stride = narrow(projection.out.stride);
  product.rows = narrow(std::min(panels * kPanelRows, matrix.rows - first));
  product.tiles = narrow(tiles_in(matrix.columns));
  product.tokens = narrow(tokens);
  product.quantized = matrix.takes(InputForm::kRotatedInt8);
  product.activation = static_cast<uint>(projection.activation);
  product.accumulate = projection.accumulate;
  product.scale = projection.scale;
  return product;
}

void ProductShapes::include(const Input& input) {
  input_tokens = std::max(input_tokens, input.tokens);
  input_columns = std::max(input_columns, input.columns);
}

void ProductShapes::include(const Product& product) {
  tokens = std::max(tokens, product.tokens);
  rows[product.quantized] = std::max(rows[product.quantized], product.rows);
}

void ProductShapes::launch_inputs(Stream& stream, Address inputs, size_t count, uint form) const {
  stream.launch(Kernel::prepare_input, {input_tokens, divide_up(input_columns, kThreads), count},
                PrepareArguments{inputs, quant::kRotationSigns, form, 0});
}

void ProductShapes::launch_products(Stream& stream, Address products, size_t count) const {
  constexpr Kernel kKernels[2][2] = {{Kernel::multiply_one, Kernel::multiply_few},
                                     {Kernel::multiply_quantized_one, Kernel::multiply_quantized_few}};
  for (const size_t quantized : {0, 1}) {
    stream.launch(kKernels[quantized][tokens == 1 ? 0 : 1], {divide_up(rows[quantized], kPanelRows), count},
                  MultiplyArguments{products, all_levels()});
  }
}

void GpuBackend::project(std::span<const ProjectionGroup> groups) {
  Projector projector(workshop_.value());
  for (const ProjectionGroup& group : groups)
    group.for_each_input([&](std::span<const Projection> projections) { projector.add(group, projections); });
  projector.launch();
}

void GpuBackend::embed(const Matrix& table, std::span<const int32_t> ids, float scale, Rows out) {
  const std::vector<size_t> order = prefetch_rows(table, ids);
  for (size_t next = 0; next < order.size();) {
    Loans loans;
    std::vector<Lookup> lookups;
    for (; next < order.size() && !loans.are_full() && lookups.size() < kMostPendingBytes / sizeof(Lookup);
         ++next) {
      const size_t row = ids[order[next]];
      lookups.push_back(
          {loans.borrow(table, row / kPanelRows), narrow(row % kPanelRows), narrow(order[next])});
    }
    stream().launch(Kernel::embed, {lookups.size(), divide_up(tiles_in(table.columns), kSlices)},
                    EmbedArguments{stream().only_table<Lookup>(lookups), address_of(out),
                                   address_of(table.input_scales), quant::kRotationSigns, narrow(out.stride),
                                   narrow(table.columns), scale, 0, all_levels()});
  }
}

}  // namespace zubda::gpu
