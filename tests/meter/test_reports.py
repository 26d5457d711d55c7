"""Pages for people, the history of runs, places, and processes that already run."""

import csv
import io
import json
import os
import shutil
import subprocess
import sys

import pytest
import tiny_models as tiny
from playwright.sync_api import sync_playwright
from servers import Server

SPIN = "import time\nwhile time.process_time() < 0.6: pass"
HOSTILE = '<script>document.title="x"</script><img src=//a.invalid/b> | *b* [c](d) &amp;'
PRICED = ["--price", 0.3, "--hourly-price", 2, "--currency", "EUR", "--pue", 1.5, "--carbon-intensity", 400]
LOG = """started,command,energy_joules,energy_source,seconds,co2_grams,water_litres,cost,inferences,currency
2026-01-30T10:00:00Z,"a, or ""b"" ",3600000.5,modelled,10.5,400.5,2.5,1.25,10,EUR
2026-02-02T10:00:00Z,c,1800000.25,counter,5.25,200.25,1.25,0.5,30,USD
2026-02-02T11:00:00Z,c,1800000.25,counter,5.25,200.25,1.25,,,
"""


def figures_in(markdown):
    """By a row's name: its kWh and its cost."""
    rows = [
        [cell.strip() for cell in line.split(" | ")] for line in markdown.splitlines() if " kWh | " in line
    ]
    return {
        row[0].removeprefix("| "): [float(cell.split()[0].replace(",", "")) for cell in row[1:3]]
        for row in rows
        if "EUR" in row[2]
    }


def open_page(playwright, **options):
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
    return browser.new_page(**options)


def test_a_page_has_the_run_s_figures(zubda, tmp_path):
    work = [
        "--inferences",
        20,
        "--tokens",
        4000,
        "--monthly-requests",
        10**6,
        "--sysfs-root",
        tmp_path,
        "--json",
    ]
    done = zubda("meter", *PRICED, *work, "-o", tmp_path / "r.md", "--", sys.executable, "-c", SPIN)
    report, text = json.loads(done.stdout), (tmp_path / "r.md").read_text()
    kwh = report["energy_joules"] / 3.6e6
    cost = kwh * 1.5 * 0.3 + report["seconds"] / 3600 * 2
    shares = {
        "The whole run": 1,
        "A request": 1 / 20,
        "1,000 tokens": 1 / 4,
        "A month of 1,000,000 requests": 50_000,
    }
    assert figures_in(text) == {
        name: pytest.approx([kwh * share, cost * share], rel=0.006) for name, share in shares.items()
    }
    assert "modelled" in text and "from 0.5 to 2 times" in text and "e-0" not in text and "█" in text
    assert report["currency"] == "EUR" and report["joules_per_token"] == report["energy_joules"] / 4000


def test_users_text_stays_text_in_a_browser_and_on_paper(zubda, tmp_path):
    for name in ("r.html", "r.md", "runs.csv"):
        assert (
            zubda(
                "meter", "--currency", "<b>", "--price", 1, "-o", tmp_path / name, "--", "true", HOSTILE
            ).returncode
            == 0
        )
    assert zubda("report", tmp_path / "runs.csv", "-o", tmp_path / "h.html").returncode == 0
    assert (
        r"\<script\>" in (tmp_path / "r.md").read_text()
        and r"\| \*b\* \[c\]" in (tmp_path / "r.md").read_text()
    )
    with sync_playwright() as playwright:
        page = open_page(playwright)
        for name in ("r.html", "h.html"):
            page.goto((tmp_path / name).as_uri())
            assert HOSTILE in page.inner_text("body") and page.locator("script, img, b").count() == 0
            assert page.locator("svg .bars").bounding_box()["height"] > 50
            assert page.pdf().count(b"/Type /Page\n") in (1, 2)


def test_flags_that_a_page_needs_or_that_need_one(zubda, tmp_path):
    assert "--currency" in zubda.fails(
        "meter", "--price", 1, "-o", tmp_path / "r.html", "--", "true", status=2
    )
    assert "report.html" in zubda.fails("meter", "--monthly-requests", 5, "--", "true", status=2)
    assert "--pid" in zubda.fails("meter", "--seconds", 5, "--", "true", status=2)
    assert not list(tmp_path.iterdir())


def as_saved(separator=",", mark=".", encoding="utf-8", end="\n", before="", after=""):
    rows = list(csv.reader(io.StringIO(LOG)))
    rows[1:] = [[cell.replace(".", mark) for cell in row] for row in rows[1:]]
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(rows)
    return (before + text.getvalue() + after).replace("\n", end).encode(encoding)


@pytest.mark.parametrize(
    "content",
    [
        as_saved(),
        as_saved(";", ",", "utf-8-sig", "\r\n"),
        as_saved("\t", encoding="utf-16"),
        as_saved(mark=",", end="\r"),
        as_saved(encoding="cp1252", before="Läufe\n\n", after=",,,\n\nTotal,,7200001,,,801,,,,\n"),
        as_saved().replace(b"energy_joules", b"Energy Joules").replace(b"3600000.5", b'"3,600,000.5"'),
        as_saved(";", ",").replace(b"3600000,5", b"3.600.000,5") + as_saved(";").splitlines()[0],
    ],
    ids=range(7),
)
def test_a_history_however_it_was_saved(zubda, tmp_path, content):
    (tmp_path / "runs.csv").write_bytes(content)
    report = zubda.json("report", tmp_path / "runs.csv")
    assert (report["runs"], report["energy_joules"], report["co2_grams"], report["inferences"]) == (
        3,
        7200001,
        801,
        41,
    )
    assert report["costs"] == [{"currency": "EUR", "cost": 1.25}, {"currency": "USD", "cost": 0.5}]
    assert [(month["month"], month["runs"]) for month in report["months"]] == [("2026-01", 1), ("2026-02", 2)]
    assert [entry["command"] for entry in report["commands"]] == ['a, or "b"', "c"]
    text = zubda("report", tmp_path / "runs.csv").stdout
    assert "1.25 EUR + 0.500 USD" in text and "leave out 1 run" in text and "`█▁▁█`" in text


def test_a_history_that_cannot_be_summed(zubda, tmp_path):
    log = tmp_path / "runs.csv"
    for content, named in [
        (LOG.replace("200.25", "n/a"), "line 3: co2_grams"),
        (LOG.replace("400.5", '"0,400"'), "decimal mark"),
        ('started,energy_joules\n2026-01-02,"1,234"', "thousands or a fraction"),
        (LOG + '2026,"x', "never closed"),
        ("a,b\n1,2", "meter's columns"),
        (LOG.splitlines()[0], "no runs"),
    ]:
        log.write_text(content)
        assert named in zubda.fails("report", log)
    assert "twice" in zubda.fails("report", log, log, status=2)


def test_places(zubda):
    def grid(place):
        return json.loads(zubda("meter", "--json", "--region", place, "--", "true").stdout)

    virginia = grid("us-east-1")
    assert (
        virginia["region"].startswith("AWS us-east-1")
        and virginia["water_intensity_l_per_kwh"] == grid("US")["water_intensity_l_per_kwh"]
    )
    assert (
        grid("us-east1")["region"].startswith("Google Cloud")
        and grid("aws:us-east-1")["region"] == virginia["region"]
    )
    assert grid("West Europe")["region"].startswith("Azure westeurope")
    assert (
        grid("vermont")["carbon_intensity_g_per_kwh"]
        < 100
        < 800
        < grid("US-WV")["carbon_intensity_g_per_kwh"]
    )
    assert (grid("Georgia")["region"], grid("US-GA")["region"]) == (
        "Georgia (the country)",
        "Georgia, United States",
    )
    assert grid("ny")["region"] == "New York, United States"
    assert "us-east-1" in zubda.fails("meter", "--region", "us-east-1a", "--", "true", status=2)


def test_a_process_that_already_runs(zubda, tmp_path):
    """Its time before the meter began does not count, and its children's does."""
    script = f"{SPIN}\nimport subprocess, sys\nprint(flush=True)\ninput()\n"
    script += f"subprocess.run([sys.executable, '-c', {SPIN!r}])\ntime.sleep(0.3)"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as service:
        service.stdout.readline()
        assert zubda.json("meter", "--pid", service.pid, "--seconds", 0.2)["cpu_seconds"] < 0.05
        words = [zubda.path, "meter", "--pid", str(service.pid), "--json", "--sysfs-root", tmp_path]
        with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as meter:
            meter.stderr.readline()
            service.stdin.write(b"\n")
            service.stdin.close()
            report = json.loads(meter.stdout.read())
    assert 0.55 < report["cpu_seconds"] < 1 and report["command"].endswith(f"(process {service.pid})")
    assert "no running process" in zubda.fails("meter", "--pid", service.pid)


SERVICE = """
import os, time
def start(work):
    if (child := os.fork()) == 0:
        work()
        os._exit(0)
    return child
def spin(seconds):
    while time.process_time() < seconds: pass
(ready, tell), (go, release) = os.pipe(), os.pipe()
def worker():
    spin(0.3), os.write(tell, b"."), os.read(go, 1)
def parent_of_orphan():
    start(lambda: (os.read(go, 1), time.sleep(0.3), spin(0.4), os.write(tell, b"."), time.sleep(0.5)))
    os.write(tell, b"."), os.read(go, 1)
workers = [start(worker) for _ in range(5)] + [start(parent_of_orphan)]
for _ in workers: os.read(ready, 1)
print(flush=True), input()
for _ in range(7): os.write(release, b"."), time.sleep(0.03)
for child in workers: os.waitpid(child, 0), time.sleep(0.07)
os.read(ready, 1), time.sleep(0.3)
"""


def test_workers_that_end_and_orphans_that_go_on(zubda):
    """The workers' 1.5 s came before the meter, and the orphan's 0.4 s comes after its parent's end."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", SERVICE], **pipes) as service:
        service.stdout.readline()
        with subprocess.Popen([zubda.path, "meter", "--pid", str(service.pid), "--json"], **pipes) as meter:
            meter.stderr.readline()
            service.stdin.write(b"\n")
            service.stdin.close()
            assert 0.35 < json.loads(meter.stdout.read())["cpu_seconds"] < 0.65


def test_a_service_s_month_pays_for_the_machine(zubda, tmp_path):
    words = [
        "meter",
        "--pid",
        os.getpid(),
        "--seconds",
        0.1,
        *PRICED,
        "--monthly-requests",
        10,
        "-o",
        tmp_path / "r.md",
    ]
    assert "--inferences" in zubda.fails(*words, status=2)
    zubda.json(*words, "--inferences", 5)
    assert figures_in((tmp_path / "r.md").read_text())["A month of 10 requests"][1] == pytest.approx(
        1460, rel=0.01
    )


def test_a_page_says_that_its_command_failed(zubda, tmp_path):
    assert zubda("meter", "-o", tmp_path / "r.md", "--", "sh", "-c", "exit 3 # www.a.invalid").returncode == 3
    page = (tmp_path / "r.md").read_text()
    assert "exit status 3" in page and "www.a" not in page


def test_a_history_of_several_currencies_fits_on_paper(zubda, tmp_path):
    rows = [f"2026-01-02,1.5,0.0000123,{currency}" for currency in ("EUR", "eur", "USD", "GBP", "CHF", "")]
    (log := tmp_path / "runs.csv").write_text("\n".join(["started,energy_joules,cost,currency", *rows]))
    assert len(zubda.json("report", log, "-o", tmp_path / "h.html")["costs"]) == 5
    with sync_playwright() as playwright:
        page = open_page(playwright, viewport={"width": 718, "height": 1000})
        page.emulate_media(media="print")
        page.goto((tmp_path / "h.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 718


def test_cards_through_hwmon(zubda, tmp_path):
    chips = [
        {"name": "amdgpu", "power1_average": 200_000_000, "temp1_input": 61000, "temp2_input": 95000},
        {"name": "amdgpu", "power1_input": 30_000_000, "in1_input": 900},  # An APU.
        {"name": "xe", "energy1_input": 5_000_000, "energy2_input": 1},
        {"name": "i915_gt0", "energy1_input": 1},
    ]
    for number, files in enumerate(chips):
        (chip := tmp_path / f"class/hwmon/hwmon{number}").mkdir(parents=True)
        for name, value in files.items():
            (chip / name).write_text(f"{value}\n")
    script = f"cd {tmp_path}/class/hwmon/hwmon2; sleep 0.3; echo 75000000 > next; mv next energy1_input"
    report = json.loads(zubda("meter", "--json", "--sysfs-root", tmp_path, "--", "sh", "-c", script).stdout)
    cards = {part["part"]: part["joules"] for part in report["parts"][1:]}
    assert cards == {
        "gpu hwmon0": pytest.approx(200 * report["seconds"], rel=0.01),
        "gpu hwmon2": pytest.approx(70),
    }
    assert report["tier"] == "consumer-gpu" and report["temperature"]["gpu"]["peak_celsius"] == 61


def test_a_server_s_costs(zubda, tmp_path):
    model, name = tiny.write_model(tmp_path / "model"), 'my "model" <b>'
    flags = [
        "--name",
        name,
        "--sysfs-root",
        tmp_path,
        "--watts",
        "1/4",
        "--threads",
        1,
        "--monthly-requests",
        1000,
    ]
    with Server(zubda.path, model, *PRICED, *flags, "-o", tmp_path / "r.md") as server:
        bills = [
            server.post("/v1/completions", prompt="Hi", max_tokens=40)["usage"]["energy"] for _ in range(3)
        ]
        metrics = server.metrics()
    assert all(
        bill["currency"] == "EUR" and bill["cost"] > bill["joules"] / 3.6e6 * 1.5 * 0.3 for bill in bills
    )
    assert metrics[f"request_cost_sum:{name}"] == pytest.approx(sum(bill["cost"] for bill in bills))
    assert metrics[f"request_energy_joules_sum:{name}"] == pytest.approx(
        sum(bill["joules"] for bill in bills)
    )
    assert metrics[f"request_seconds_bucket:{name}:500"] == metrics[f"first_token_seconds_count:{name}"] == 3
    assert metrics["cost_total:EUR"] > metrics[f"request_cost_sum:{name}"]
    page = figures_in((tmp_path / "r.md").read_text())
    assert page["A request"][1] == pytest.approx(sum(bill["cost"] for bill in bills) / 3, rel=0.02)
    # One CPU that waits at 1 W for 730 hours, on a machine that costs 2 an hour.
    assert page["A month of 1,000 requests"] == pytest.approx([0.73, 1460], rel=0.05)
