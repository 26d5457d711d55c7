"""Runs the converter in the llama.cpp folder that is named, for each list of arguments in the JSON input."""

import json
import sys

sys.path[:0] = [sys.argv[1], sys.argv[1] + "/gguf-py"]

import convert_hf_to_gguf  # noqa: E402
from conversion.base import TextModel  # noqa: E402

# It knows a pre-tokenizer by a published vocabulary's ids. The tiny models have GPT-2's, with other ids.
recognise = TextModel.get_vocab_base_pre
TextModel.get_vocab_base_pre = lambda self, tokenizer: (
    "gpt-2" if len(tokenizer) < 300 else recognise(self, tokenizer)
)

for arguments in json.load(sys.stdin):
    sys.argv[1:] = arguments
    convert_hf_to_gguf.main()
