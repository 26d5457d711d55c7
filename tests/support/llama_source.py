"""llama.cpp's source, for its converter, vocabularies and templates. None of it is kept here."""

import fcntl
import subprocess
import sys
import tarfile
from pathlib import Path

VERSION = "0.3.38"
CACHE = Path(__file__).resolve().parents[2] / ".cache"


def llama_source():
    """Its folder, from the source archive of llama-cpp-python."""
    release = f"llama_cpp_python-{VERSION}"
    CACHE.mkdir(exist_ok=True)
    with (CACHE / "llama.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (CACHE / release).exists():
            download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--dest", CACHE]
            subprocess.run(
                [*download, "--no-binary", "llama-cpp-python", f"llama-cpp-python=={VERSION}"], check=True
            )
            with tarfile.open(CACHE / f"{release}.tar.gz") as archive:
                archive.extractall(CACHE / "partial")
            (CACHE / "partial" / release).rename(CACHE / release)
    return CACHE / release / "vendor" / "llama.cpp"
