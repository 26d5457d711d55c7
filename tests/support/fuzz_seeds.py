"""fuzz_seeds ZUBDA FOLDER writes sound inputs for each parser, and the tiny models that some of them need."""

import io
import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import gguf_headers
import library_nets
import onnx
import pytorch_files
import tiny_encoders
import tiny_models
from quantized_models import Checkpoint
from schemas import random_schema
from tensor_files import Tensor, as_tensor, write_tensors

TEXT = "The ferry's 62 sheep <s> caf\u00e9 \u0642\u0627\u0631\u0628 \u7f8a\n  END [SEP]"
TEMPLATES = [
    tiny_models.TEMPLATE,
    "{%- macro line(m, end='\\n') %}{{ m.role | upper }}: {{ m['content'] | trim ~ end }}{% endmacro -%}"
    "{% set ns = namespace(n=0) %}{% for m in messages[::-1] if m.role != 'tool' %}{{ line(m) }}"
    "{% set ns.n = ns.n + loop.index0 * 2 ** 3 // 5 % 7 %}"
    "{% if loop.last %}{% break %}{% endif %}{% endfor %}",
    "{{ messages | tojson(indent=2) }}{{ messages | selectattr('role', 'equalto', 'user')"
    " | map(attribute='content') | join(', ') }}{{ {'a': [1, 2.5, none]} | dictsort | list | length }}"
    "{# note #}{{ range(1, 9, 3) | reverse | first }}",
    "{% set t %}a,b{% endset %}"
    "{{ t.split(',')[-1].strip().replace('b', 'c').title() if t is string else 1 }}"
    "{{ '%s %d' % (t, 3) }}{{ '{}'.format(t * 2) }}"
    "{% for k, v in messages[0].items() %}{{ k in v }}{% else %}"
    "{{ raise_exception('none') }}{% endfor %}{{ t | indent(2) | default('x') }}"
    "{{ '7' | int + 1 }}{% raw %}{{{% endraw %}",
]
SCHEMAS = [
    {"type": "string", "pattern": "^(a|b[0-9]{2,3})+\\d*[^x-z]?$"},
    {"$defs": {"n": {"type": "array", "items": {"$ref": "#/$defs/n"}, "maxItems": 2}}, "$ref": "#/$defs/n"},
    {
        "anyOf": [
            {"type": "number", "minimum": -1.5, "exclusiveMaximum": 20},
            {"type": "string", "format": "date"},
        ]
    },
]
LOGS = [
    b'started,command,energy_joules,cost,currency\n2026-01-30T10:00Z,"a ""b""",1.5,2,EUR\n2026-03-01,c,2,,\n',
    b"Title\r\nStarted;Energy Joules;tokens;co2_grams\r\n30.1.2026;1.000,5;3;1e-3\r\nTotal;1;;\r\n",
]
TABLES = [
    b'0text,label\n"a, ""b""",ferry\n\nsheep,3\n',
    b"0\xef\xbb\xbfSentence;Class\r\na;map\r\n",
    b"1text\tlabel\na\ttide\n",
    b'2{"text": "a", "label": 1}\n{"text": "b", "label": "ewe"}\n',
    b"3" + "one\ntwo\n".encode("utf-16"),
    b"4file,label\na.png,ferry\n",
]
LABELS = [
    b'0\xef\xbb\xbfid;name\r\n1;"ewe, ""old"""\r\n0;ferry\r\n',
    b"1ferry\t\newe\t\n",
    b'2{"id2label": {"1": ["n01", "ewe"], "0": "ferry"}}',
    b'2{"class_to_idx": {"ewe": 1, "ferry": 0}}',
    b'3["ferry", "ewe"]',
    b"3" + "0: ferry\n\n1: ewe\n".encode("utf-16"),
]
PLAN = '#\nrounds = 5\n[[model]]\npath = "a"\nthreads = [1, 4]\n[[command]]\nrun = {a = 1.5, b = [true]}\n'


def joined(*parts):
    return b"\0".join(part.encode() if isinstance(part, str) else json.dumps(part).encode() for part in parts)


def requests():
    arguments = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    tool = {"name": "f", "description": "d", "parameters": arguments}
    user = {"role": "user", "content": [{"type": "text", "text": "hi"}]}
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": '{"n": 1}'}}
    history = [
        user,
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "2"},
    ]
    sampling = {
        "temperature": 0.5,
        "top_p": 0.9,
        "seed": 1,
        "n": 2,
        "stop": ["x"],
        "logit_bias": {"5": 2},
        "stream": True,
    }
    shaped = {"type": "json_schema", "json_schema": {"schema": arguments}}
    answer = '<think>so</think>ok<tool_call>{"name": "f", "arguments": {"n": 2}}</tool_call>'
    use = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "f", "input": {"n": 1}}]}
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "2"}]}
    items = [
        {"role": "user", "content": "hi"},
        {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
    ]
    return [
        joined(
            "", {"messages": history, "tools": [{"type": "function", "function": tool}], **sampling}, answer
        ),
        joined(
            "", {"messages": [user], "response_format": shaped, "logprobs": True, "top_logprobs": 2}, "{}"
        ),
        joined("c", {"prompt": [[1, 2], [3]], "max_tokens": 3, "logprobs": 1, **sampling}, "text"),
        joined(
            "re",
            {
                "input": items,
                "instructions": "s",
                "tools": [{"type": "function", **tool}],
                "tool_choice": "required",
            },
            answer,
        ),
        joined(
            "mes",
            {
                "messages": [user, use, result],
                "system": "s",
                "max_tokens": 9,
                "stop_sequences": ["x"],
                "tools": [{"name": "f", "input_schema": arguments}],
            },
            answer,
        ),
    ]


def tokenizers(models):
    def step(kind, **fields):
        return {"type": kind, **fields}

    base = json.loads((models / "llama" / "tokenizer.json").read_text())
    vocabulary = {
        piece: index
        for index, piece in enumerate(["<unk>", "\u2581", "e", "h", "he", "\u2581he", "<0x0A>", "##e"])
    }
    small = {
        "vocab": vocabulary,
        "merges": ["h e", "\u2581 he"],
        "unk_token": "<unk>",
        "byte_fallback": True,
        "fuse_unk": True,
    }
    bare = {"added_tokens": [{**base["added_tokens"][0], "id": 8}], "model": step("BPE", **small)}
    mark = {"replacement": "\u2581", "prepend_scheme": "first", "split": True}
    cuts = [
        step(
            "Split",
            pattern={"Regex": r"(?i:'s)|\p{L}+|\p{N}{1,3}|\s+(?!\S)"},
            behavior="Isolated",
            invert=False,
        )
    ]
    cuts += [step("Digits", individual_digits=True), step("Metaspace", **mark)]
    spaces = step("Replace", pattern={"String": "\u2581"}, content=" ")
    pieces = step(
        "WordPiece",
        vocab=vocabulary,
        unk_token="<unk>",
        continuing_subword_prefix="##",
        max_input_chars_per_word=100,
    )
    files = [
        base,
        bare
        | {
            "normalizer": step(
                "Sequence", normalizers=[step("NFKC"), step("Prepend", prepend="\u2581"), spaces]
            ),
            "pre_tokenizer": step("Sequence", pretokenizers=cuts),
            "decoder": step(
                "Sequence",
                decoders=[
                    spaces,
                    step("ByteFallback"),
                    step("Fuse"),
                    step("Strip", content=" ", start=1, stop=0),
                ],
            ),
        },
        bare
        | {
            "model": pieces,
            "normalizer": step("BertNormalizer", clean_text=True, handle_chinese_chars=True, lowercase=True),
            "pre_tokenizer": step("BertPreTokenizer"),
            "post_processor": step("BertProcessing", sep=["<s>", 8], cls=["<s>", 8]),
            "decoder": step("WordPiece", prefix="##", cleanup=True),
        },
    ]
    return [joined(file, TEXT) for file in files]


def gguf_files(path):
    templates = {"tokenizer.chat_template": "{{ bos_token }}", "tokenizer.chat_template.tool_use": "tools"}
    tensors = {"a": ("F32", (3,)), "b": ("Q8_0", (2, 32)), "c": ("Q4_K", (1, 1, 256))}
    sizes = [
        "block_count",
        "context_length",
        "embedding_length",
        "feed_forward_length",
        "attention.head_count",
    ]
    llama = {f"llama.{key}": 1 if "count" in key else 4 for key in sizes}
    llama["llama.attention.layer_norm_rms_epsilon"] = 1e-5
    return [
        gguf_headers.write(path, fields, tensors | more).read_bytes()
        for fields, more in (
            ({"general.alignment": 64, "numbers": [1.5, 2.0], "flag": True}, {}),
            (gguf_headers.SMALL_BPE | templates, {}),
            (gguf_headers.SMALL_SENTENCEPIECE, {}),
            (llama, {"token_embd.weight": ("F32", (2, 4))}),
        )
    ]


def checkpoints(file):
    values = tiny_models.random_values("w", (3, 4)).astype("float32")
    saved = {"epoch": 1, "model": {"a": values, "b": pytorch_files.with_last_axis_outermost(values)}}
    return [pytorch_files.save(saved, file, form).read_bytes() for form in ("stored", "deflated", "old")]


def onnx_files(file):
    yield library_nets.write_small_net(file).read_bytes()
    for name in ("script roberta", "dynamo mpnet", "dynamo bert"):
        model = onnx.load_from_string(library_nets.stored()[name].tobytes())
        for tensor in model.graph.initializer:
            if tensor.doc_string == "emptied":
                tensor.ClearField("raw_data")
                tensor.data_location = onnx.TensorProto.EXTERNAL
                tensor.external_data.add(key="location", value="weights")
        yield model.SerializeToString()


def pictures():
    for kind in ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF"):
        for mode in ("RGB", "L"):
            file = io.BytesIO()
            tiny_encoders.picture(1, (9, 7)).convert(mode).save(file, kind)
            yield file.getvalue()


def write_all(program, folder):
    def zubda(*words):
        subprocess.run([program, *map(str, words)], check=True, capture_output=True)

    models, seeds = folder / "models", folder / "seeds"
    for made in (models, seeds):
        shutil.rmtree(made, ignore_errors=True)
    for case in ("llama", "mixtral"):
        tiny_models.write_model(models / case, case)
    for case in ("distilbert", "vit"):
        tiny_encoders.write_encoder(models / case, case)
    (models / "text.txt").write_text(tiny_models.TEXT, encoding="utf-8")
    routing, placement = models / "routing.safetensors", models / "placement.json"
    zubda(
        "eval",
        models / "mixtral",
        "--text",
        models / "text.txt",
        "--context=8",
        "--chunks=2",
        "--save-routing",
        routing,
    )
    zubda("balance", routing, "--ranks=2", "--save-placement", placement)

    plain, packed = [], []
    for dtype, shape in (("BF16", (33, 70)), ("F32", (900,)), ("F16", (900,))):
        file = models / f"{dtype}.safetensors"
        write_tensors(
            file,
            {"w": as_tensor(tiny_models.random_values("w", shape), dtype), "n": Tensor("I64", [], bytes(8))},
        )
        plain.append(file.read_bytes())
        for flags in ([], ["--archive"]):
            zubda("pack", file, "-o", models / "packed", "--force", *flags)
            packed.append((models / "packed" / "zubda.safetensors").read_bytes())
    gptq = Checkpoint("gptq-ordered")
    gptq.write(models / "gptq", gptq.parts["model.layers.0.self_attn.q_proj.weight"])
    zubda("pack", models / "gptq", "-o", models / "packed", "--force")
    packed.append((models / "packed" / "zubda.safetensors").read_bytes())
    packed.append(
        (
            tiny_models.STORED.parents[1] / "quantize/fixtures/version-1-quantized/zubda.safetensors"
        ).read_bytes()
    )

    sampling = {"do_sample": True, "temperature": 0.7, "top_k": 5, "eos_token_id": [1, 2]}
    sizing = (models / "vit" / "preprocessor_config.json").read_text()
    inputs = {
        "safetensors": plain,
        "packed": packed,
        "gguf": gguf_files(models / "seed.gguf"),
        "configs": [
            joined(config, sampling, sizing)
            for config in [*tiny_models.CONFIGS.values(), *tiny_encoders.CONFIGS.values()]
        ]
        + [PLAN.encode()],
        "traces": [routing.read_bytes(), joined(json.loads(placement.read_text()))],
        "tokenizers": tokenizers(models),
        "templates": [joined(template) for template in TEMPLATES],
        "schemas": [
            joined(schema) for schema in SCHEMAS + [random_schema(random.Random(seed)) for seed in range(12)]
        ],
        "tables": TABLES,
        "labels": LABELS,
        "logs": LOGS,
        "requests": requests(),
        "pytorch": checkpoints(models / "seed.pt"),
        "pictures": list(pictures()),
        "onnx": list(onnx_files(models / "seed.onnx")),
    }
    for parser, files in inputs.items():
        (seeds / parser).mkdir(parents=True)
        for number, content in enumerate(files):
            (seeds / parser / f"{number:02}").write_bytes(content)
    return folder


if __name__ == "__main__":
    write_all(sys.argv[1], Path(sys.argv[2]))
