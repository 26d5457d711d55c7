"""Energy adds up: over a server's requests, while it waits, and over Python's threads and tasks."""

import asyncio
import importlib
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny_encoders
import tiny_models as tiny
from servers import Server


@pytest.fixture
def model(tmp_path):
    folder = tiny.write_model(tmp_path / "model", eos_token_id=None)
    (folder / "tokenizer_config.json").unlink()  # So no token ends an answer.
    return folder


@pytest.fixture
def meter(zubda, tmp_path):
    sys.path.insert(0, str(zubda.path.parent / "python"))
    return importlib.import_module("zubda").Meter(watts=(1, 5), sysfs_root=tmp_path)


def spin(seconds):
    start = time.thread_time()
    while time.thread_time() < start + seconds:
        pass


def test_a_servers_requests_and_its_waiting_add_up(zubda, model, tmp_path):
    encoder = tiny_encoders.write_encoder(tmp_path / "encoder", "bert")
    flags = ["--embedder", encoder, "--threads", 1, "--watts", "1/5", "--sysfs-root", tmp_path]
    started = time.monotonic()
    with Server(zubda.path, model, *flags) as server:
        ready, before = time.monotonic(), server.metrics()
        jobs = [
            lambda: server.post("/v1/completions", prompt="Sheep", max_tokens=250),
            lambda: server.post("/v1/embeddings", input=["the ferry " * 20] * 200),
        ]
        with ThreadPoolExecutor(4) as pool:
            charged = [reply["usage"]["energy"]["joules"] for reply in pool.map(lambda job: job(), jobs * 4)]
        time.sleep(0.5)
        waited = time.monotonic() - ready
        after = server.metrics()
        total = after["energy_joules_total:modelled"]
        assert sum(charged[0::2]) == pytest.approx(after["phase_energy_joules_total:answers"])
        assert sum(charged[1::2]) == pytest.approx(after["phase_energy_joules_total:embed"])
        assert min(charged) > 0 and sum(charged) < total - before["energy_joules_total:modelled"] - 0.4
        assert after["active_energy_joules_total"] + after["idle_energy_joules_total"] == pytest.approx(total)
        # One watt all the time, and one more while the two models run at once.
        assert waited <= after["idle_energy_joules_total"] <= 3 * (time.monotonic() - started)
    assert re.search(r"active and .* idle.*\nwaiting ", server.notes(), re.DOTALL)


@pytest.mark.parametrize(
    "words",
    [["serve", "--port", 0], ["serve", "--port", 0, "--json"], ["bench", "--meter", "--repeats", 10000]],
)
def test_ctrl_c_keeps_the_summary(zubda, model, words):
    command = [str(word) for word in [zubda.path, *words, model, "--threads", 1]]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            process.stdout.readline() if words[0] == "serve" else time.sleep(1.5)
            process.send_signal(signal.SIGINT)
            notes = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 130 and notes.count("\ncarbon ") == 1


def test_tasks_of_asyncio_share_and_nest_by_task(meter):
    async def task(name):
        with meter.region(name):
            await asyncio.sleep(0)
            with meter.region("step"):
                for _ in range(3):
                    spin(0.01)
                    await asyncio.sleep(0)

    async def main():
        with meter.region("all"):
            await asyncio.gather(task("a"), task("b"))

    asyncio.run(main())
    joules = {path: region["energy_joules"] for path, region in meter.report()["regions"].items()}
    assert set(joules) == {"all", "all/a", "all/b", "all/a/step", "all/b/step"}
    assert 5 * 0.06 <= joules["all/a"] + joules["all/b"] <= joules["all"] <= meter.energy_joules
    assert meter.active_joules == pytest.approx(4 * meter.idle_joules)


def test_threads_share_by_what_they_do(meter):
    def work(name, seconds):
        with meter.region(name):
            spin(seconds)

    with ThreadPoolExecutor(2) as pool, meter.region("waits"):
        list(pool.map(work, ["short", "long"], [0.05, 0.3]))
    seconds = {path: region["cpu_seconds"] for path, region in meter.report()["regions"].items()}
    assert 0.35 <= sum(seconds.values()) <= meter.cpu_seconds
    assert seconds["long"] > 3 * seconds["short"] > 3 * seconds["waits"]
