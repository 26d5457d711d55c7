"""Includes point downward: a layer sees only those that its CMakeLists.txt links."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PUBLIC = dict(
    error="base", interrupt="base", version="base", meter="meter", footprint="meter", files="api", model="api"
)


def includes(folder):
    for file in sorted(folder.rglob("*")):
        if file.suffix in (".h", ".cpp"):
            for bracket, name in re.findall(r'^#include (["<])(.*)[">]', file.read_text(), re.MULTILINE):
                yield file.relative_to(ROOT), bracket, name


def layers():
    """By name: its folder, and the layers that it links."""
    found = {}
    for file in (ROOT / "src").rglob("CMakeLists.txt"):
        name, links = re.search(r"zubda_layer\((\w+)([^)]*)\)", file.read_text()).groups()
        found[name] = file.parent, re.findall(r"zubda_(\w+)", links)
    return found


def home_of(file, name):
    """The file that an include names, or for a public header the folder that implements it."""
    if name.startswith("zubda/"):
        return ROOT / "src" / PUBLIC[Path(name).stem] / name
    found = [(folder / name).resolve() for folder in ((ROOT / file).parent, ROOT / "src")]
    return next((header for header in found if header.is_file()), None)


def test_includes_point_downward():
    known = layers()
    rising = re.search(r"foreach\(folder ([^)]*)\)", (ROOT / "CMakeLists.txt").read_text())[1].split()

    def height(name):
        return rising.index(str(known[name][0].relative_to(ROOT / "src")))

    def reach(name):
        assert all(height(link) < height(name) for link in known[name][1]), f"{name} links upward"
        return {known[name][0]}.union(*map(reach, known[name][1]))

    users = {folder: reach(name) for name, (folder, _) in known.items()}
    users[ROOT / "python"] = reach("api") | {ROOT / "python"}
    seen = [
        (file, home_of(file, name), allowed)
        for folder, allowed in users.items()
        for file, _, name in includes(folder)
    ]
    ours = [(file, header, allowed) for file, header, allowed in seen if header]
    assert len(ours) > 1000
    assert [(file, header) for file, header, allowed in ours if not allowed & set(header.parents)] == []


def test_public_headers_need_only_the_standard_library():
    used = list(includes(ROOT / "include"))
    assert used and all(name.startswith("zubda/") or re.fullmatch(r"[a-z_]+", name) for _, _, name in used)
    assert not [
        file for file in (ROOT / "include").rglob("*.h") if re.search(r"^#if", file.read_text(), re.MULTILINE)
    ]


def test_no_two_headers_define_one_type():
    """The linker would take one's functions for the other's, without a word."""
    homes = {}
    for file in [*(ROOT / "src").rglob("*.h"), *(ROOT / "include").rglob("*.h")]:
        text = file.read_text()
        for name in re.findall(r"^(?:struct|class) (\w+)[^;]*?\{", text, re.MULTILINE):
            homes.setdefault((*re.findall(r"^namespace (\S+)", text, re.MULTILINE)[:1], name), set()).add(
                file
            )
    assert ("zubda", "Site") in homes and [files for files in homes.values() if len(files) > 1] == []


def test_a_format_that_is_not_listed_does_not_compile():
    def errors(header):
        command = ["g++", "-std=c++20", "-fsyntax-only", "-Isrc", "-Iinclude", "-xc++", "-"]
        return subprocess.run(command, input=header, cwd=ROOT, capture_output=True, text=True).stderr

    header = (ROOT / "src/formats/format.h").read_text()
    assert "error" not in errors(header)
    assert re.search("error: .*kNew.* not handled", errors(header.replace("kT4 = 11", "kT4 = 11, kNew = 12")))
