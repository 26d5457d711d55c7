// What the host and the kernels share, in the common part of C++, CUDA and OpenCL C. The includer supplies
// `Address` and `uint`. Strides count floats. No struct has padding, so launches can be compared as bytes.
#ifndef ZUBDA_KERNEL_ARGUMENTS_H
#define ZUBDA_KERNEL_ARGUMENTS_H

// clang-format off
#define ZUBDA_EACH_KERNEL(F) \
  F(copy_words) F(gather) F(add_weighted) F(normalize_rows) F(rotate_pairs) F(embed) F(prepare_input) \
  F(multiply_one) F(multiply_few) F(multiply_quantized_one) F(multiply_quantized_few) \
  F(decode_panels) F(multiply_tiles) F(finish_product) F(store_kv) F(attend) F(merge_segments) \
  F(route) F(plan_experts)
// clang-format on

enum {
  kThreads = 256,  ///< In every block.
  kRows = 32,      ///< Of a panel. A block is kSlices slices of one thread for each row.
  kSlices = 8,
  kTile = 64,  ///< Columns.
  kFewTokens = 8,
  kOutputTile = 64,  ///< Tokens by rows, in multiply_tiles.
  kPage = 64,
  kSegment = 256,  ///< Positions.
  kBlockQueries = 8,
  kMostExperts = 4096,
  /// A prepared token or a decoded row has kTile values for each tile, then a scale for each, then padding.
  kPreparedTile = 68,
  /// A panel's entry is its address, with its format in these bits.
  kFormatBits = 63,
};

/// As FormatId, and one more.
enum { kBF16, kF16, kF32, kExact, kQ3, kQ4, kQ5, kQ6, kQ8, kT2, kT3, kT4, kExact12 };
/// As Activation.
enum { kNoActivation, kSilu, kGelu, kGeluTanh, kRelu, kSquaredRelu, kSigmoid, kTanh };
/// As KvType.
enum { kCacheF16, kCacheF32, kCacheQ8 };
/// How whole numbers and their scales are written.
enum { kAsBytes, kAsFloats, kTimesScales };

/// Each code's level, as signed bytes.
struct Levels {
  uint q3[2];
  uint q4[4];
  uint q5[8];
  uint t2[2];
  uint t3[4];
  uint t4[8];
};

struct CopyArguments {
  Address from, to, words;
};

/// With no indices, rows go to their own places.
struct GatherArguments {
  Address in, out, indices;
  uint in_stride, out_stride, width, rows, rows_per_block, accumulate;
};

struct Term {
  uint row;
  float weight;
};

struct WeightedArguments {
  Address in, out, terms;
  uint in_stride, out_stride, width, each;
  uint by_slot;  ///< Whether a term's row is its own number.
  float scale;
};

struct NormArguments {
  Address in, out, gain, bias;
  uint in_stride, out_stride, width;
  float epsilon;
};

struct RotateArguments {
  Address rows, angles;
  uint stride, angle_stride, heads, head_dim, pairs, interleaved;
};

struct Lookup {
  Address panel;
  uint row, out_row;
};

struct EmbedArguments {
  Address lookups, out, input_scales, signs;
  uint out_stride, columns;
  float scale;
  uint unused;
  struct Levels levels;
};

/// Tokens to pad to whole tiles, and for quantized weights to rotate and round.
struct Input {
  Address in, picks, scales, out;
  uint in_stride, tokens, columns, quantized;
};

struct PrepareArguments {
  Address inputs, signs;
  uint form, unused;
};

/// Some rows of a Projection. Its input is aligned, and padded to whole tiles.
struct Product {
  Address panels, factor_panels, bias, factor_bias, in, out;
  uint in_stride, out_stride, rows, tiles, tokens, quantized, activation, accumulate;
  float scale;
  uint unused;
};

struct MultiplyArguments {
  Address products;
  struct Levels levels;
};

struct DecodeArguments {
  Address panels, out;
  uint tiles, form;
  struct Levels levels;
};

struct TileArguments {
  Address weights, in, sums;
  uint rows, tokens, tiles, quantized;
};

/// `sums` is [tokens][stride], with the factor's from `factor_at` on, unless that is 0.
struct FinishArguments {
  struct Product product;
  Address sums;
  uint stride, factor_at;
};

/// A KvLayout, worked out. Offsets are in bytes within a head.
struct CacheShape {
  uint type, key_width, value_width, values_in_keys, head_bytes, values_at, key_scales_at, value_scales_at;
};

struct CachePlace {
  Address page;
  uint row, slot;
};

struct StoreArguments {
  Address keys, values, places;
  uint key_stride, value_stride;
  struct CacheShape cache;
};

struct AttendedSpan {
  Address pages;  ///< From `first_page` on.
  uint first_page, first_row, rows, first_position, first_block, unused;
};

/// With `parts`, a block takes one segment and writes [row][head][segments][values, peak, mass] there.
struct AttendArguments {
  Address queries, out, spans, parts;
  uint query_stride, out_stride, span_count, query_heads, group, window, segments;
  float scale;
  struct CacheShape cache;
  uint first_block, unused;
};

struct RouteArguments {
  Address logits, bias, choices;
  uint stride, experts, chosen, sigmoid, normalized, groups, chosen_groups;
  float scale;
};

/// One half of an expert, for the first token and slot.
struct ExpertHalf {
  struct Input input;
  struct Product product;
};

/// `halves` is [experts][2]; `inputs` and `products` are [2][slots].
struct PlanArguments {
  Address halves, choices, inputs, products, in, expanded, results, prepared;
  uint slots, chosen, in_stride, expanded_stride, result_stride, prepared_stride;
};

#endif
