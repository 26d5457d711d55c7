"""`zubda meter` around other programs, and --meter."""

import json
import math
import os
import pty
import signal
import subprocess
import sys

import pytest
import tiny_models as tiny

SPIN = "import time\nwhile time.process_time() < 0.3: pass"


@pytest.fixture
def measure(zubda, tmp_path):
    """With no sensors and no neighbours, unless the test adds them."""
    (tmp_path / "root/sys").mkdir(parents=True)
    (tmp_path / "root/proc").mkdir()

    def run(script, *flags, **options):
        flags = ["--sysfs-root", tmp_path / "root", "-o", tmp_path / "report.json", *flags]
        done = zubda("meter", *flags, "--", "sh", "-c", script, **options)
        assert done.returncode == 0, done.stderr
        return json.loads((tmp_path / "report.json").read_text())

    return run


def test_streams_arguments_and_status_pass_through(zubda):
    script = 'cat; printf "%s|" "$@"; echo warned >&2; exit 7'
    done = zubda(
        "meter", "--", "sh", "-c", script, "sh", "--json", "[a,b]", "", "--", "$HOME", stdin="given "
    )
    assert (done.returncode, done.stdout) == (7, "given --json|[a,b]||--|$HOME|")
    assert done.stderr.startswith("warned\n") and "CO2e" in done.stderr
    assert "no-such-program" in zubda.fails("meter", "--", "no-such-program", status=127)
    assert "put -- before" in zubda.fails("meter", "true", status=2)


def test_the_command_inherits_signals_limits_and_descriptors_unchanged(zubda):
    probe = "grep -E 'Sig(Blk|Ign)' /proc/self/status; ulimit -n; ls /proc/self/fd"
    setup = ["sh", "-c", 'trap "" INT; ulimit -Sn 200; exec "$@"', "sh"]
    metered = subprocess.run([*setup, zubda.path, "meter", "--", "sh", "-c", probe], capture_output=True)
    assert metered.stdout == subprocess.check_output([*setup, "sh", "-c", probe])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_a_signal_reaches_the_command_and_ends_both_alike(zubda, tmp_path, number):
    words = [
        zubda.path,
        "meter",
        "-o",
        tmp_path / "r.json",
        "--",
        "env",
        "--default-signal",
        "sh",
        "-c",
        "echo; exec sleep 60",
    ]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as meter:
        meter.stdout.readline()
        meter.send_signal(number)
        assert meter.wait(20) == -number
    assert json.loads((tmp_path / "r.json").read_text())["exit_status"] == 128 + number


def test_ctrl_c_on_a_terminal_arrives_once(zubda):
    counter = "import signal, time\nseen = []\nsignal.signal(2, lambda *_: seen.append(1))\n"
    counter += (
        "print('ready', flush=True)\nwhile not seen: time.sleep(0.01)\ntime.sleep(0.3)\nexit(len(seen) + 10)"
    )
    pid, terminal = pty.fork()
    if pid == 0:
        os.execv(zubda.path, [zubda.path, "meter", "--quiet", "--", sys.executable, "-c", counter])
    assert b"ready" in os.read(terminal, 100)
    os.write(terminal, b"\x03")
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 11


def test_orphans_and_children_that_still_run_are_counted(measure, tmp_path):
    work = f"{sys.executable} -c '{SPIN}'"
    script = f"({work}; touch {tmp_path}/done; sleep 1) >/dev/null 2>&1 & (({work}) &) | cat; "
    report = measure(script + f"until [ -e {tmp_path}/done ]; do sleep 0.05; done", "--watts", "1/10")
    assert report["cpu_seconds"] >= 0.55 and report["energy_source"] == "modelled"
    assert report["energy_joules"] == pytest.approx(10 * report["cpu_seconds"])
    assert report["idle_joules"] == pytest.approx(report["cpu_seconds"])
    assert report["temperature"] == {"cpu": "unavailable", "gpu": "unavailable"}


def test_a_counter_becomes_carbon_water_money_and_a_score(measure, tmp_path):
    zone = tmp_path / "root/sys/class/powercap/intel-rapl:0"
    zone.mkdir(parents=True)
    for name, value in {
        "name": "package-0",
        "max_energy_range_uj": 262143328850,
        "energy_uj": 262100000000,
    }.items():
        (zone / name).write_text(f"{value}\n")
    flags = [
        "--region",
        "us",
        "--inferences",
        4,
        "--parameters",
        "1.7B",
        "--precision",
        "INT8",
        "--price",
        0.3,
    ]
    report = measure(f"echo 56671150 > {zone}/energy_uj", *flags)
    kwh = 100 / 3.6e6
    expected = {
        "energy_joules": 100,
        "pue": 1.1,
        "carbon_intensity_g_per_kwh": 383.78,
        "co2_grams": kwh * 383.78 * 1.1,
        "water_litres": kwh * 3.1321 * 1.05,
        "joules_per_inference": 25,
        "cost_per_million_inferences": kwh * 1.1 * 0.3 / 4 * 1e6,
        "ess": 1700 * 8 / 32 / (kwh * 383.78 * 1.1 / 4),
        "ess_without_bits": 1700 / (kwh * 383.78 * 1.1 / 4),
    }
    assert {key: report[key] for key in expected} == pytest.approx(expected) and report[
        "energy_source"
    ] == "counter"


def test_a_real_neighbour_takes_its_share(zubda, tmp_path):
    zone = tmp_path / "class/powercap/intel-rapl:0"
    zone.mkdir(parents=True)
    (zone / "name").write_text("package-0\n")
    (zone / "energy_uj").write_text("0\n")
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
        try:
            script = f"sleep 1; echo 100000000 > {zone}/energy_uj"
            report = json.loads(
                zubda("meter", "--json", "--sysfs-root", tmp_path, "--", "sh", "-c", script).stdout
            )
        finally:
            neighbour.kill()
    assert report["machine_joules"] == 100 and report["energy_joules"] < 10


@pytest.mark.parametrize("flags", [["--inferences", 0], ["--carbon-intensity", 0], ["--region", "CAF"]])
def test_zeros_give_no_infinity(zubda, measure, flags):
    flags = [*flags, "--parameters", "124,000,000", "--precision", "fp32", "--price", 1]
    report = measure("true", *flags)
    assert report["ess"] is None and report["energy_joules"] > 0 and report["parameters"] == 124_000_000
    words = zubda("meter", *flags, "--", "true").stderr.split()
    assert "undefined," in words and not {"inf", "nan", "-nan"} & set(words)


def test_a_models_size_comes_from_its_files(measure, tmp_path):
    report = measure("true", "--model", tiny.write_model(tmp_path / "model"))
    assert report["parameters"] == sum(math.prod(shape) for shape in tiny.stored_shapes("llama").values())
    assert report["bits_per_weight"] == 16 and report["ess"] == pytest.approx(report["ess_without_bits"] / 2)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--region", "Frnace"], "France"),
        (["--watts", "5/1"], "--watts"),
        (["--pue", "0.5"], "--pue"),
        (["--parameters", "1,7B", "--precision", "8"], "--parameters"),
        (["--parameters", "1B"], "--precision"),
        (["--parameters", "1B", "--precision", "high"], "--precision"),
    ],
)
def test_wrong_flags_are_named(zubda, flags, named):
    assert named in zubda.fails("meter", *flags, "--", "true", status=2)


def test_commands_split_load_prefill_and_decode(zubda, tmp_path):
    model = tiny.write_model(tmp_path / "model")
    (tmp_path / "text.txt").write_text(tiny.TEXT, encoding="utf-8")
    meter = ["--meter", "--sysfs-root", tmp_path, "--hourly-price", 3600]
    for command, requests, tokens in [
        (["run", model, "Sheep", "--raw", "--max-tokens", 4], 1, {"prefill": 6, "decode": 3}),
        (
            ["bench", model, "--prompt-tokens", 5, "--new-tokens", 7, "--sequences", 2],
            6,
            {"prefill": 30, "decode": 42},
        ),
        (
            ["eval", model, "--text", tmp_path / "text.txt", "--context", 20, "--chunks", 3],
            3,
            {"prefill": 60},
        ),
    ]:
        report = zubda.json(*command, *meter)["meter"]
        phases = report["phases"]
        assert (
            list(phases) == ["load", "request", *tokens]
            and report["inferences"] == requests
            and report["ess"] > 0
        )
        assert {name: phases[name]["tokens"] for name in tokens} == tokens
        joules = {name: phase["energy_joules"] for name, phase in phases.items()}
        assert (
            0
            < sum(joules[name] for name in tokens)
            < joules["request"]
            < report["energy_joules"] - joules["load"]
        )
        assert report["joules_per_inference"] == pytest.approx(joules["request"] / requests)
        prefill = phases["prefill"]
        assert prefill["cost_per_million_tokens"] == pytest.approx(
            1e6 * prefill["seconds"] / tokens["prefill"]
        )
        assert "prefill  " in zubda(*command, *meter).stderr
    assert "--meter" in zubda.fails("bench", model, "--region", "DE", status=2)
