#include "server/dialects/blocks.h"

namespace zubda::server {

std::vector<BlocksDialect::Block> BlocksDialect::blocks_of(const Choice& choice) {
  const auto& [reasoning, text, calls] = choice.parts;
  std::vector<Block> blocks;
  if (!reasoning.empty()) blocks.push_back({Block::Kind::kReasoning, reasoning});
  if (!text.empty() || (blocks.empty() && calls.empty()))
    blocks.push_back({Block::Kind::kText, text, blocks.size(), "", "", choice.logprobs});
  for (size_t call = 0; call < calls.size(); ++call)
    blocks.push_back({Block::Kind::kCall, calls[call].arguments.dump(), blocks.size(), calls[call].name,
                      choice.call_ids[call]});
  return blocks;
}

void BlocksDialect::piece(const Reply& reply, size_t choice, const Choice& news) {
  const auto close_latest = [&] {
    if (opened_ != 0) close(reply, blocks_of(reply.choices[choice]).at(opened_ - 1));
  };
  for (Block& block : blocks_of(news)) {
    if (block.text.empty() && (opened_ != 0 || !news.finish)) continue;
    const bool is_new = block.kind != latest_ || block.kind == Block::Kind::kCall;
    if (is_new) close_latest();
    block.index = is_new ? opened_++ : opened_ - 1;
    latest_ = block.kind;
    if (is_new) open(reply, block);
    fill(reply, block);
  }
  if (news.finish) close_latest();
}

}  // namespace zubda::server
