import csv
import json
from html.parser import HTMLParser

import pytest
import tiny_models as tiny

QUICK = ["--prompt-tokens", 8, "--new-tokens", 4, "--rounds", 2]
NASTY = "=SUM(A1),\"</td><script>alert('x')</script> & co"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def write_plan(folder, commands, settings="rounds = 3\nwarmup = 0\n"):
    tables = [
        "[[command]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in one.items())
        for one in commands
    ]
    (folder / "plan.toml").write_text(settings + "\n".join(tables))
    return folder / "plan.toml"


def by_name(report):
    return {result["name"]: result for result in report["results"]}


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.attributes = [], [], set()
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= dict(attributes).keys()

    def handle_data(self, data):
        self.texts.append(data)


def test_forms_of_a_model_are_judged_against_the_original(zubda, tmp_path):
    model = tiny.write_model(tmp_path / "model")
    (tmp_path / "text.txt").write_text(tiny.TEXT, encoding="utf-8")
    text = ["--text", tmp_path / "text.txt", "--context", 50, "--chunks", 2]
    report = zubda.json(
        "compare",
        model,
        "--weights",
        "plain,q4",
        "--batch-sizes",
        "1,3",
        *text,
        *QUICK,
        "--max-kld",
        0,
        "--region",
        "FR",
    )
    results = by_name(report)
    assert len(results) == 4 and [one["energy_joules"] for one in results.values()] == sorted(
        one["energy_joules"] for one in results.values()
    )
    small, plain = results[f"{model}, q4, batch 3"], results[f"{model}, plain, batch 1"]
    assert (
        small["kld"] == zubda.json("eval", model, "--weights", "q4", "--reference", model, *text)["kld"] > 0
    )
    assert plain["kld"] == 0 and plain["within_limit"] and not small["within_limit"]
    assert small["size_bytes"] < plain["size_bytes"] and small["ess"] < small["ess_without_bits"]
    assert plain["co2_grams"] == pytest.approx(plain["energy_joules"] / 3.6e6 * 41.79 * 1.1)
    assert (
        0 < plain["latency_median_seconds"] <= plain["latency_p95_seconds"]
        and plain["energy_joules_margin"] > 0
    )
    assert report["groups"][0]["cheapest"] == next(name for name in results if "plain" in name)
    assert not list((tmp_path / "cache/zubda").iterdir())


def test_without_a_text_a_passage_is_scored_and_named(zubda, tmp_path):
    first, second = tiny.write_model(tmp_path / "first"), tiny.write_model(tmp_path / "second", "qwen3")
    done = zubda("compare", first, second, *QUICK)
    assert done.returncode == 0 and "built-in passage" in done.stdout and f'is "{first}"' in done.stdout


def test_costs_have_their_currency(zubda, tmp_path):
    plan = write_plan(tmp_path, [{"name": "a", "run": "true"}])
    done = zubda("compare", plan, "--hourly-price", 1, "--currency", "EUR", "-o", tmp_path / "c.html")
    for text in (done.stdout, (tmp_path / "c.html").read_text()):
        assert "Cost of a million, EUR" in text and " EUR for a million" in text


def test_commands_alternate_and_an_interrupted_run_goes_on(zubda, tmp_path):
    # The fourth run asks the comparison, which is its grandparent, to stop.
    stop = '[ $(wc -l < log) != 4 ] || { kill -TERM $(cut -d" " -f4 /proc/$PPID/stat); exec sleep 30; }'
    plan = write_plan(tmp_path, [{"name": name, "run": f"echo {name} >> log; {stop}"} for name in "ab"])
    assert "interrupted" in zubda.fails("compare", plan, status=130)
    assert "Going on" in zubda("compare", plan).stderr
    assert (tmp_path / "log").read_text().split() == list("abba" + "aab")


def test_an_outside_commands_figures_and_names_stay_as_given(zubda, tmp_path):
    printed = json.dumps({"quality": 0.9, "latencies_seconds": [1, 2, 3, 4, 100], "size_bytes": 5})
    commands = [
        {
            "name": NASTY,
            "group": NASTY,
            "run": ["echo", printed],
            "inferences": 5,
            "parameters": "2M",
            "precision": 32,
        },
        {"name": "poor", "group": NASTY, "run": ["true"], "quality": 0.5, "size": "1k", "inferences": 10**6},
    ]
    outputs = [word for kind in ("csv", "html", "json") for word in ("-o", tmp_path / f"report.{kind}")]
    report = zubda.json("compare", write_plan(tmp_path, commands), "--min-quality", 0.8, *outputs)
    best = by_name(report)[NASTY]
    assert (best["latency_median_seconds"], best["latency_p95_seconds"], best["size_bytes"]) == (3, 100, 5)
    assert best["ess"] == pytest.approx(2 / best["co2_grams"]) and report["groups"][0]["cheapest"] == NASTY
    assert json.loads((tmp_path / "report.json").read_text()) == report

    rows = list(csv.DictReader((tmp_path / "report.csv").read_text().splitlines()))
    assert [row["name"] for row in rows] == ["poor", "'" + NASTY] and float(rows[1]["ess"]) == best["ess"]
    page = Page((tmp_path / "report.html").read_text())
    assert NASTY in page.texts and "script" not in page.tags and not page.attributes & {"src", "href"}
    assert page.tags.count("svg") == 3 and page.tags.count("circle") == 6


def test_a_failure_is_reported_beside_the_rest_and_tried_again(zubda, tmp_path):
    commands = [{"name": "good", "run": "echo >> log"}, {"name": "bad", "run": "ls absent"}]
    plan = write_plan(tmp_path, commands)
    done = zubda("compare", plan, "--json")
    results = by_name(json.loads(done.stdout))
    assert (
        done.returncode == 1
        and "absent" in results["bad"]["error"]
        and results["bad"]["energy_joules"] is None
    )
    (tmp_path / "absent").touch()
    assert by_name(zubda.json("compare", plan))["good"] == results["good"]
    assert (tmp_path / "log").read_text() == "\n" * 3


def test_idle_power_that_dominates_is_a_warning(zubda, tmp_path):
    plan = write_plan(tmp_path, [{"name": "small", "run": ["true"]}])
    flags = ["compare", plan, "--sysfs-root", tmp_path, "--watts"]
    assert "Idle power is 90%" in zubda.json(*flags, "9/10")["warnings"][0]
    assert zubda.json(*flags, "1/10")["warnings"] == []


def test_a_plan_may_come_from_windows(zubda, tmp_path):
    tiny.write_model(tmp_path / "model")
    text = 'Rounds = 1\nnew_tokens = 2\n\n[[Model]]\npath = "model"\nweights = "Q8"\nthreads = [1, 2]\n'
    (tmp_path / "PLAN.TOML").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    assert set(by_name(zubda.json("compare", tmp_path / "PLAN.TOML"))) == {
        "model, Q8, 1 thread",
        "model, Q8, 2 threads",
    }


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("", "nothing to compare"),
        ("round = 3", "rounds"),
        ("rounds = 0", "rounds"),
        ('[[model]]\npath = "m"\nweight = "q8"', "weights"),
        ('[[command]]\nname = "x"', "run"),
        ("\n[[model]]\npath = \u201cm\u201d", "line 3"),
        ("a = " + "[" * 1000, "line 1"),
        ("a." * 100_000 + "a = 1", "a line of more than"),
    ],
    ids=range(8),
)
def test_a_wrong_plan_is_named(zubda, tmp_path, text, named):
    (tmp_path / "plan.toml").write_text(text, encoding="utf-8")
    error = zubda.fails("compare", tmp_path / "plan.toml")
    assert "plan.toml" in error and named in error
