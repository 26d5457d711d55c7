"""Each way to install, tried outside the checkout."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from servers import Server

ROOT = Path(__file__).resolve().parents[2]
MODEL, QUESTION = "HuggingFaceTB/SmolLM2-135M-Instruct", "What is the capital of France?"


def run(*words, **options):
    done = subprocess.run([str(word) for word in words], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def gguf(zubda, tmp_path_factory):
    file = tmp_path_factory.mktemp("gguf") / "model.gguf"
    run(zubda.path, "export", MODEL, "--gguf", file)
    return file


@pytest.fixture(autouse=True)
def away_from_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check_command(program, gguf):
    for model in (MODEL, gguf):
        assert "Paris" in run(program, "run", model, QUESTION, input="")
    with Server(program, gguf) as server:
        page = server.send("/")
        parts = re.findall(r'(?:src|href)="(page/[^"]+)"', page.text)
        assert page.status == 200 and parts
        assert {server.send(f"/{part}").status for part in parts} == {200}
        reply = server.post(
            "/v1/chat/completions", messages=[{"role": "user", "content": QUESTION}], temperature=0
        )
        assert "Paris" in reply["choices"][0]["message"]["content"]


def check_example(prefix, work):
    shutil.copytree(ROOT / "examples" / "ask", work / "ask")
    run("cmake", "-S", work / "ask", "-B", work / "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", work / "build")
    answer = run(work / "build" / "ask", MODEL, work / "packed", QUESTION)
    assert "Paris" in answer and " J, " in answer
    refusal = subprocess.run(
        [work / "build" / "ask", "./nowhere", work / "other", QUESTION], capture_output=True
    )
    assert refusal.returncode == 1 and b"nowhere" in refusal.stderr


def check_python(package, gguf, work):
    run(sys.executable, "-m", "venv", work / "venv")
    run(work / "venv/bin/pip", "install", package)
    check_command(work / "venv/bin/zubda", gguf)
    code = f"import zubda; print(zubda.load({MODEL!r}, ram='400M').chat({QUESTION!r}, max_tokens=20))"
    assert "Paris" in run(work / "venv/bin/python", "-c", code)
    (installed,) = work.glob("venv/lib/*/site-packages/zubda")
    assert (installed / "py.typed").exists() and (installed / "_native.pyi").exists()
    return installed


def test_the_installed_command_and_library_answer(zubda, gguf, tmp_path):
    run("cmake", "--install", zubda.path.parent, "--prefix", tmp_path / "prefix")
    assert run(tmp_path / "prefix/bin/zubda", "--version") == zubda("--version").stdout
    check_command(tmp_path / "prefix/bin/zubda", gguf)
    check_example(tmp_path / "prefix", tmp_path)


def test_the_library_exports_its_headers_and_no_more(zubda):
    symbols = run("nm", "-DC", "--defined-only", zubda.path.parent / "libzubda.so")
    exported = set(re.findall(r" T zubda::(\w+)", symbols))
    headers = "".join(file.read_text() for file in (ROOT / "include" / "zubda").iterdir())
    functions = set(re.findall(r"^std::\S+ (\w+)\(", headers, re.MULTILINE))
    assert exported == functions | {"InterruptCheck", "Meter", "Model", "Site", "TensorReader", "Usage"}


def test_missing_packages_are_named_together(tmp_path):
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("fmt", "PNG")]
    done = subprocess.run(
        ["cmake", "-S", ROOT, "-B", tmp_path, "-G", "Ninja", *hidden], capture_output=True, text=True
    )
    assert done.returncode != 0 and "apt-get install libfmt-dev libpng-dev\n" in done.stderr


@pytest.mark.packages
def test_the_wheel_answers_with_its_own_libraries(gguf, tmp_path):
    installed = check_python(run(ROOT / "scripts" / "package", "wheel").strip(), gguf, tmp_path)
    for program in (installed / "bin" / "zubda", *installed.glob("_native*.so")):
        of_system = set(re.findall(r"lib([\w+]+)\S* => /(?:usr/)?lib", run("ldd", program)))
        assert of_system <= {"c", "m", "gcc_s", "stdc++", "z", "resolv"}


@pytest.mark.packages
def test_pip_installs_from_git(gguf, tmp_path):
    check_python(f"git+file://{ROOT}", gguf, tmp_path)


@pytest.mark.packages
def test_the_deb_answers(gguf, tmp_path):
    package = run(ROOT / "scripts" / "package", "deb").strip()
    assert "libcurl4" in run("dpkg-deb", "--field", package, "Depends")
    run("dpkg-deb", "--extract", package, tmp_path / "root")
    check_command(tmp_path / "root/usr/bin/zubda", gguf)
    check_example(tmp_path / "root" / "usr", tmp_path)
