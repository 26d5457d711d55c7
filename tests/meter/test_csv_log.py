"""`zubda meter -o runs.csv`, on files that people have edited since the last run."""

import csv
import io
import os
import subprocess

import pytest

# The columns of release 0.1.
RELEASED = """started command exit_status energy_joules energy_source idle_joules machine_joules seconds
cpu_seconds co2_grams water_litres cost inferences joules_per_inference co2_grams_per_inference
water_litres_per_inference cost_per_million_inferences region tier pue carbon_intensity_g_per_kwh
carbon_intensity_origin water_intensity_l_per_kwh water_intensity_origin cooling_overhead
infrastructure_overhead price_per_kwh price_per_hour ess ess_without_bits parameters bits_per_weight samples
peak_rss_bytes energy_low_joules energy_high_joules cpu_peak_celsius gpu_peak_celsius flags"""


def saved(columns, row, mark=".", **dialect):
    text = io.StringIO()
    cells = [str(row.get(name, "")).replace(".", mark) for name in columns]
    csv.writer(text, **dialect).writerows([columns, cells])
    return text.getvalue()


def rows_of(text, **dialect):
    return list(csv.DictReader(io.StringIO(text, newline=""), **dialect))


@pytest.fixture
def add_row(zubda, tmp_path):
    def add(before):
        file = tmp_path / "runs.csv"
        file.write_bytes(before)
        done = zubda("meter", "--pue", 1.5, "--inferences", 7, "-o", file, "--", "echo", "a,b;c")
        assert done.returncode == 0, done.stderr
        return file.read_bytes()

    return add


@pytest.mark.parametrize(
    ("title", "encoding", "mark", "dialect"),
    [
        ("", "utf-8", ".", {"lineterminator": "\n"}),
        ("", "utf-8-sig", ".", {"quoting": csv.QUOTE_ALL}),
        ("", "cp1252", ",", {"delimiter": ";"}),
        ("sep=;\r\n", "utf-8", ".", {"delimiter": ";"}),
        ("Runs, 2026\r\n\r\n", "utf-8", ",", {}),
        ("", "utf-16", ".", {"delimiter": "\t"}),
    ],
)
def test_values_go_under_their_names_and_all_else_stays(add_row, title, encoding, mark, dialect):
    columns = ["my\nnotes", *reversed(RELEASED.split()), "owner"]
    old = {"my\nnotes": 'café, "first"\nrun', "pue": 1.1, "started": "then", "owner": "=A1"}
    before = title + saved(columns, old, mark, **dialect)
    after = add_row(before.encode(encoding)).decode(encoding.replace("-16", "-8-sig"))
    assert after.startswith(before) and after.endswith(dialect.get("lineterminator", "\r\n"))
    _, new = rows_of(after.removeprefix(title), **dialect)
    assert list(new) == columns and None not in new.values()
    assert (new["pue"], new["inferences"], new["command"]) == (f"1{mark}5", "7", "echo 'a,b;c'")
    assert new["my\nnotes"] == new["owner"] == ""


def test_a_new_file_has_the_released_columns(add_row):
    assert list(rows_of(add_row(b"").decode())[0]) == RELEASED.split()


def test_missing_columns_are_added_beyond_cells_without_a_heading(add_row):
    header, old, new = csv.reader(add_row(b"Started,Energy Joules\nthen,2.5,a note").decode().splitlines())
    assert header[:4] == ["Started", "Energy Joules", "", "command"] and len(header) == len(old) == len(new)
    assert old[:3] == ["then", "2.5", "a note"] and not any(old[3:])
    assert float(new[1]) > 0 and new[2] == "" and new[header.index("pue")] == "1.5"


@pytest.mark.parametrize(
    ("text", "cause"), [("name,age\n", "columns"), ('started,energy_joules\n"then,2\n', "never closed")]
)
def test_another_file_is_refused_before_the_command_runs(zubda, tmp_path, text, cause):
    file = tmp_path / "runs.csv"
    file.write_text(text)
    assert cause in zubda.fails("meter", "-o", file, "--", "touch", tmp_path / "ran")
    assert file.read_text() == text and not (tmp_path / "ran").exists()


def test_processes_add_rows_at_once_and_write_no_formulas(zubda, tmp_path):
    file, program = tmp_path / "runs.CSV", tmp_path / '=1+1,"x"'
    program.symlink_to("/bin/true")
    words = [zubda.path, "meter", "--quiet", "-o", file, "--", program.name]
    jobs = [subprocess.Popen(words, env={**os.environ, "PATH": str(tmp_path)}) for _ in range(4)]
    assert [job.wait() for job in jobs] == [0] * 4
    assert [row["command"] for row in rows_of(file.read_text())] == ["'=1+1,\"x\"'"] * 4
