"""The report in a browser, the server over HTTP, Prometheus, and the services."""

import base64
import csv
import http.client
import io
import json
import os
import re
import resource
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from functools import partial

import numpy as np
import pytest
import yaml
from playwright.sync_api import expect, sync_playwright

import stream_sgd
from stream_sgd.web import server
from stream_sgd.web.figures import figures
from stream_sgd.web.scoring import score
from stream_sgd.web.subject import SavedModel
from tests.support import LOANS, ROOT, append, class_stream, csv_lines, linear_stream, wait_until

MARKUP = "</script><img src=x onerror=alert(1)>"
LINK = '<a href="x">b</a>'


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def port_of(process):
    while not (
        found := re.search(
            rb"Serving on http://127\.0\.0\.1:(\d+)", line := process.stderr.readline()
        )
    ):
        assert line, "the server did not start"
    return int(found[1])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def ask(port, path, body=None, **headers):
    """The status, and the answer: decoded, if it is JSON."""
    body = body if body is None or isinstance(body, bytes) else json.dumps(body)
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers)
        answer = connection.getresponse()
        is_json = "json" in answer.getheader("content-type", "")
        return answer.status, json.load(answer) if is_json else answer.read().decode()


@pytest.fixture
def page():
    """A browser tab that must see no error, no dialog and no request to anywhere else."""
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        tab, problems = (
            browser.new_page(http_credentials={"username": "", "password": "secret"}),
            [],
        )
        tab.on("console", lambda message: message.type == "error" and problems.append(message.text))
        tab.on("pageerror", lambda error: problems.append(error))
        tab.on("dialog", lambda dialog: problems.append(dialog))
        tab.on(
            "request",
            lambda r: (
                re.match(r"file:|data:|http://127\.0\.0\.1:", r.url) or problems.append(r.url)
            ),
        )
        yield tab
        browser.close()
    assert problems == []


@needs("chromium")
@pytest.mark.parametrize(
    ("task", "plots"),
    [
        ("classification", ["confusion", "roc", "calibration"]),
        ("regression", ["scatter", "residuals"]),
    ],
)
def test_the_report_draws_offline_and_names_stay_text(project, page, task, plots):
    frame = linear_stream() if task == "regression" else class_stream().replace({"y": {"a": LINK}})
    run = project.learnt(
        [*csv_lines(frame.rename(columns={"x": MARKUP})), "private-value,1,1\n"], task
    )
    project.command("report", run, "-o", "report.html")
    page.goto((project.folder / "report.html").as_uri())
    assert [
        plot.get_attribute("id") for plot in page.locator(".plot:visible:has(.main-svg)").all()
    ] == ["curve", "effects", "paths", *plots]
    expect(page.locator("#coefficients td").first).to_have_text(MARKUP)
    expect(page.locator("#effects")).to_contain_text(MARKUP[:20])
    expect(page.locator("#reasons")).to_contain_text("a value is not a number")
    assert page.locator("img, main a").count() == 0
    assert "private-value" not in page.content()


@needs("chromium")
def test_the_live_page_moves_as_rows_arrive(project, page):
    header, *rows = csv_lines(class_stream())
    run = project.pipeline([header], "classification")
    process = project.start(
        "run", run, "--follow", "--serve", "0", env=os.environ | {"STREAM_SGD_TOKEN": "secret"}
    )
    page.goto(f"http://127.0.0.1:{port_of(process)}/")
    expect(page.locator("#about")).to_contain_text("0 read")
    append(run.data, rows)
    expect(page.locator("#about")).to_contain_text("5,000 learned", timeout=60_000)
    expect(page.locator("#pulse")).to_contain_text("rows/s")
    expect(page.locator("#curve .main-svg").first).to_be_visible()


def test_the_curves_last_points_are_the_summarys(project):
    run = project.learnt(linear_stream(4_096), metrics={"window": 1_024})
    curve = figures(SavedModel(str(run)))["curve"]
    expected = [run.summary[part]["r2"] for part in ("metrics", "recent", "baseline")]
    assert [curve[key][-1] for key in ("overall", "recent", "baseline")] == pytest.approx(expected)


def test_a_score_is_what_predict_gives_and_changes_nothing(project):
    run = project.learnt(LOANS, "classification", target="default")
    port, before = port_of(project.start("serve", run, "0")), run.bits()
    rows = [
        {"age": 31, "Job": " fixed", "Income": "NA", "Home": "NA", "other": 1},
        {},
        {"Amount": "1e3"},
    ]
    lines = project.command("predict", run, stdin=[json.dumps(row) + "\n" for row in rows]).stdout
    expected = [
        {
            "prediction": row["prediction"],
            "probabilities": {c: float(row[f"p_{c}"]) for c in ("good", "bad")},
        }
        for row in csv.DictReader(io.StringIO(lines))
    ]
    status, answers = ask(port, "/predict", rows)
    assert ask(port, "/predict", rows[0]) == (200, answers[0])
    assert [len(answer.pop("absent")) for answer in answers] == [9, 13, 12]
    assert (status, answers) == (200, expected)
    status, refusal = ask(port, "/predict", {"features": rows[0]})
    assert (status, "none of the model's columns" in refusal["error"]) == (422, True)
    assert ask(port, "/predict", []) == (200, [])
    assert ask(port, "/predict", [{}, {"Age": "old"}]) == (
        422,
        {"error": 'column "Age": "old" is not a number', "row": 2},
    )
    assert [
        ask(port, "/predict", body)[0] for body in (b"{", b"[" * 99_999, b"7", b'{"Age": 1e999}')
    ] == [400, 400, 422, 422]
    assert ask(port, "/predict", b"", **{"Content-Length": "9000000"})[0] == 413
    assert ask(port, "/predict", [{}] * 400_000)[0] == 413
    assert ask(port, "/summary", Host="elsewhere.example")[0] == 403
    assert ask(port, "/summary") == (200, run.summary | {"new_rows": 0})
    assert run.bits() == before


def test_a_token_is_needed_off_loopback_and_then_for_all_but_health(project):
    run = project.learnt(linear_stream(50))
    assert "STREAM_SGD_TOKEN" in project.command("serve", run, "0.0.0.0:0", status=2).stderr
    process = project.start("serve", run, "0", env=os.environ | {"STREAM_SGD_TOKEN": "secret"})
    port, basic = port_of(process), base64.b64encode(b"me:secret").decode()
    assert [
        ask(port, path)[0] for path in ("/health", "/", "/summary", "/metrics", "/figures")
    ] == [200, 401, 401, 401, 401]
    tries = "Bearer secret", f"Basic {basic}", "Bearer secre", "Basic !", "Bearer é"
    assert [ask(port, "/summary", Authorization=value)[0] for value in tries] == [
        200,
        200,
        401,
        401,
        401,
    ]
    assert "Cannot serve" in project.command("serve", run, port, status=2).stderr
    process.terminate()
    assert (b"secret" in process.stderr.read(), process.wait()) == (False, 0)


def test_idle_connections_do_not_take_the_learners_descriptors(project):
    header, *rows = csv_lines(linear_stream(200))
    run = project.pipeline([header, *rows[:100]], checkpoint={"every_rows": 10})
    limit = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (256, 256))
    process = project.start("run", run, "--follow", "--serve", "0", preexec_fn=limit)
    port = port_of(process)
    for _ in range(300):
        project.enter_context(socket.create_connection(("127.0.0.1", port)))
    append(run.data, rows[100:])
    wait_until(lambda: ask(port, "/summary")[1]["rows"]["learned"] == 200)
    process.terminate()
    assert process.wait() == 0


def test_slow_requests_time_out(project, monkeypatch):
    monkeypatch.setattr(server, "REQUEST_SECONDS", 0.2)
    with server.serving(
        SavedModel(str(project.learnt(linear_stream(50)))), str(port := free_port())
    ):
        start = b"POST /predict HTTP/1.1\r\nHost: localhost\r\n"
        for sent, answer in (start, b""), (start + b"Content-Length: 9\r\n\r\n{", b"HTTP/1.1 408"):
            with socket.create_connection(("127.0.0.1", port), timeout=30) as connection:
                connection.sendall(sent)
                assert connection.recv(12) == answer
        assert ask(port, "/predict", {"x": 1})[0] == 200


def test_a_list_is_scored_by_one_model_while_learning_goes_on(project):
    header, *rows = csv_lines(linear_stream(60_000))
    run = project.pipeline([header, *rows[:10]])
    port = port_of(project.start("run", run, "--follow", "--serve", "0"))
    feeder = threading.Thread(
        target=lambda: [append(run.data, rows[n : n + 10]) for n in range(10, 60_000, 10)]
    )
    feeder.start()
    while ask(port, "/summary")[1]["rows"]["read"] < 60_000:
        assert (
            np.ptp([row["prediction"] for row in ask(port, "/predict", [{"x": 1}] * 500)[1]]) == 0
        )
    feeder.join()
    assert run.predictions.equals(project.learnt(run.data).predictions)


def test_a_served_feed_follows_a_change_but_not_a_burst(project):
    frame = class_stream(40_000)
    flipped = csv_lines(frame.assign(y=frame.y.map({"a": "b", "b": "a"})))
    run = project.pipeline(csv_lines(frame[:20_000]), "classification", order="time")
    port = port_of(project.start("run", run, "--follow", "--serve", "0"))

    def prediction_after(lines, rows):
        append(run.data, lines)
        wait_until(lambda: ask(port, "/summary")[1]["rows"]["read"] == rows)
        time.sleep(1)  # For the fit.
        return ask(port, "/predict", {"x": 1, "z": 0})[1]["prediction"]

    assert prediction_after(flipped[20_001:20_101], 20_100) == "a"
    prediction_after(flipped[20_101:], 40_000)
    wait_until(lambda: prediction_after([], 40_000) == "b")


@needs("prometheus")
def test_the_services_own_commands_learn_and_prometheus_scrapes_them(project):
    """The commands of docker-compose.yml as local processes, with addresses on 127.0.0.1."""
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    project.command("init", "--example", "live")
    project.start(*services["feeder"]["command"][1:], program=sys.executable)
    learner = [
        word.replace("0.0.0.0:8000", "127.0.0.1:0") for word in services["learner"]["command"][1:]
    ]
    port = port_of(project.start(*learner, env=os.environ | {"STREAM_SGD_TOKEN": "secret"}))

    shutil.copytree(ROOT / "deploy", project.folder / "deploy")
    config, token = project.folder / "deploy" / "prometheus.yml", project.write("token", "secret")
    text = config.read_text().replace("learner:8000", f"127.0.0.1:{port}").replace("5s", "200ms")
    config.write_text(text.replace("/run/secrets/token", str(token)))
    subprocess.run(["promtool", "check", "config", config], check=True)
    flags = (
        f"--config.file={config}",
        "--storage.tsdb.path=tsdb",
        f"--web.listen-address=127.0.0.1:{(own := free_port())}",
    )
    project.start(*flags, program="prometheus", stderr=subprocess.DEVNULL)

    def has_seen_learning():
        with suppress(OSError, TypeError):
            return ask(own, "/api/v1/query?query=stream_sgd_rows_total%3E100")[1]["data"]["result"]

    assert wait_until(has_seen_learning)[0]["metric"]["outcome"] == "learned"
    exposed = ask(port, "/metrics", Authorization="Bearer secret")[1]
    subprocess.run(["promtool", "check", "metrics"], input=exposed.encode(), check=True)
    assert all(
        name in exposed
        for name in re.findall(r"stream_sgd_\w+", (ROOT / "deploy" / "alerts.yml").read_text())
    )


@needs("docker-compose")
def test_compose_accepts_the_file_and_publishes_only_on_loopback():
    command = ["docker-compose", "--profile", "cluster", "config", "--format", "json"]
    done = subprocess.run(
        command,
        cwd=ROOT,
        env=os.environ | {"STREAM_SGD_TOKEN": "secret"},
        capture_output=True,
        check=True,
    )
    services = json.loads(done.stdout)["services"].values()
    assert {port["host_ip"] for service in services for port in service.get("ports", [])} == {
        "127.0.0.1"
    }


def test_a_model_from_python_reads_missing_values_over_http_as_predict_does(project):
    model, frame = stream_sgd.SGDRegressor(), linear_stream(300)
    model.learn_many(frame[["x"]].assign(job=["a", None, "b"] * 100), frame.y)
    assert score(model, [{"x": 1, "job": "n/a"}]) == [{"prediction": model.predict_one({"x": 1})}]
