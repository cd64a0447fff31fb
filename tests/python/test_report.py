import base64
import json
import re
import shutil
import subprocess
from html import unescape
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import VOXFIT, voxfit, write_manifest

TRICK = "<script>document.title='ran'</script><img/src=x>&amp;"


def report(run, *words, status=0):
    done = subprocess.run(
        [*VOXFIT, "report", run, *words, "--json"], capture_output=True, text=True, check=False
    )
    assert done.returncode == status, done.stderr
    assert "Warning" not in done.stderr
    return json.loads(done.stdout)


def charts_in(page):
    found = re.findall(r'<img alt="([^"]+)" src="data:image/svg\+xml;base64,([^"]+)"', page)
    return {title: base64.b64decode(picture).decode() for title, picture in found}


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_chromium_shows_the_charts_and_keeps_users_text_as_text(trained, corpus, tmp_path):
    name, said = corpus["data.valid"].read_text().splitlines()[1].split("\t")
    clip, words = corpus["data.valid"].with_name(name), said.split()
    valid = write_manifest(tmp_path / "<b>.tsv", [(clip, " ".join([TRICK, *words[:-1]]))])
    run = tmp_path / "<i>run"
    voxfit("train", trained, {"out": run, "data.valid": valid, "steps": 2, "optimizer.lr": 0})
    page = Path(report(run)["out"])

    line = ["chromium", "--headless", "--no-sandbox", "--disable-background-networking", "--dump-dom"]
    line += [
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path / 'profile'}",
        page.as_uri(),
    ]
    shown = subprocess.run(line, capture_output=True, text=True, timeout=120, check=True).stdout
    assert not set(re.findall(r"<(\w+)", shown)) & {"script", "b", "i", "link", "a"}
    assert unescape(re.search("<title>(.*)</title>", shown)[1]) == run.name
    marked = re.findall("<(del|ins)>(.*?)</", shown)[2:]
    assert [(kind, unescape(text)) for kind, text in marked] == [("del", TRICK), ("ins", words[-1])]
    charts = charts_in(shown)
    assert shown.count("<img") == len(charts) == 7
    assert all(ElementTree.fromstring(own).tag.endswith("svg") for own in charts.values())
    assert "the plan's bound" in charts["Memory"]


def test_an_older_run_with_a_skipped_step_and_half_a_line_has_a_report(tmp_path):
    run = shutil.copytree(Path(__file__).with_name("stored_runs") / "format-1-lstm", tmp_path / "run")
    with (run / "metrics.jsonl").open("a") as log:
        log.write('{"step": 4, "loss": null, "grad_norm": null, "skipped": true}\n{"step": 5, "lo')
    for _ in range(2):
        page = Path(report(run)["out"]).read_text()
    assert "<dt>Steps</dt><dd>4</dd>" in page
    assert "<dt>Skipped steps</dt><dd>1</dd>" in page
    assert "Memory" in charts_in(page)


def test_a_report_overwrites_nothing_else(trained, tmp_path):
    (tmp_path / "notes.html").write_text("mine")
    assert "is not a report" in report(trained, f"out={tmp_path / 'notes.html'}", status=2)["error"]
    assert (tmp_path / "notes.html").read_text() == "mine"
    assert "is not a run" in report(tmp_path, status=2)["error"]
