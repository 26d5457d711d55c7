#include "server/dialects/blocks.h"

namespace zubda::server {

std::vector<BlocksDialect::Block> BlocksDialect::blocks_of(const Choice& choice) {
  const std::string& reasoning = choice.parts.reasoning;
  const std::string& text = choice.parts.text;
  const std::vector<ToolCall>& calls = choice.parts.calls;
  std::vector<Block> blocks;
  size_t thought = 0;
  size_t said = 0;
  const auto add_round = [&](size_t thought_end, size_t said_end) {
    if (thought < thought_end)
      blocks.push_back(
          {Block::Kind::kReasoning, reasoning.substr(thought, thought_end - thought), blocks.size()});
    if (said < said_end || (blocks.empty() && calls.empty())) {
      blocks.push_back({Block::Kind::kText, text.substr(said, said_end - said), blocks.size()});
      if (said_end == text.size()) blocks.back().logprobs = choice.logprobs;
    }
    thought = thought_end;
    said = said_end;
  };
  for (const auto& [thought_end, said_end] : choice.rounds) add_round(thought_end, said_end);
  add_round(reasoning.size(), text.size());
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
