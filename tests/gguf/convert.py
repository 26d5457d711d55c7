"""Runs llama.cpp's converter many times in one process: convert.py ITS_FOLDER, with a JSON list of runs as input."""

import json
import sys

sys.path[:0] = [sys.argv[1], sys.argv[1] + "/gguf-py"]

import convert_hf_to_gguf
from conversion.base import TextModel

# It knows a pre-tokenizer by a published vocabulary's ids. The tiny models have GPT-2's, with other ids.
recognise = TextModel.get_vocab_base_pre
TextModel.get_vocab_base_pre = lambda self, tokenizer: (
    "gpt-2" if len(tokenizer) < 300 else recognise(self, tokenizer)
)

for arguments in json.load(sys.stdin):
    sys.argv[1:] = arguments
    convert_hf_to_gguf.main()
