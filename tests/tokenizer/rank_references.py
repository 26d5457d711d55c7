"""Asks mistral-common and tiktoken. They run in their own environment, since they need an older NumPy."""

import base64
import json
import subprocess
import sys
from pathlib import Path

PACKAGES = ["mistral-common==1.13.1", "tiktoken==0.14.0"]
ENVIRONMENT = Path(__file__).resolve().parents[2] / ".cache" / "mistral-common-1.13.1"


def ask_reference(function, **arguments):
    python = ENVIRONMENT / "bin" / "python"
    if not list(ENVIRONMENT.glob("lib/*/site-packages/mistral_common")):
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *PACKAGES], check=True)
    request = json.dumps(arguments, default=str).encode()
    done = subprocess.run([python, __file__, function.__name__], input=request, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def published_tekken():
    import mistral_common

    return str(Path(mistral_common.__file__).parent / "data" / "tekken_240911.json")


def tekken_ids(file, texts=(), chats=()):
    from mistral_common.protocol.instruct.request import ChatCompletionRequest
    from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

    tokenizer = MistralTokenizer.from_file(file)
    plain = tokenizer.instruct_tokenizer.tokenizer
    return [plain.encode(text, bos=False, eos=False) for text in texts] + [
        tokenizer.encode_chat_completion(ChatCompletionRequest.from_openai(**chat)).tokens for chat in chats
    ]


def tiktoken_ids(file, pattern, special, texts):
    import tiktoken

    ranks = {base64.b64decode(a): int(b) for a, b in map(str.split, Path(file).read_text().splitlines())}
    encoding = tiktoken.Encoding("test", pat_str=pattern, mergeable_ranks=ranks, special_tokens=special)
    return [encoding.encode(text, allowed_special="all") for text in texts]


if __name__ == "__main__":
    json.dump(globals()[sys.argv[1]](**json.load(sys.stdin)), sys.stdout)
