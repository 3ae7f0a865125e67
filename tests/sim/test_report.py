import csv
import html
import json
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from fedbeam import twin
from fedbeam.data.samples import Splits
from fedbeam.errors import InputError
from fedbeam.models.inputs import batch, inputs_for
from sim.folder import RunFolder
from sim.report import main, read_study, report
from sim.reporting import charts, ledgers, tables
from sim.reporting.answer import answer
from sim.reporting.comparisons import compare
from sim.reporting.shelf import shelve
from sim.reporting.study import Member, Study
from sim.run import run
from sim.sweep import sweep

LABEL = r"=1+1 <script>alert(1)</script> $\frac$ \input{x} 100% & _#[~^]"
NO_REPORT = {"run.report": False}


@pytest.fixture(scope="module")
def rows():
    rows = twin.generate(twin.load_scenario("s008"), 140, 0)
    return Splits(rows[:40], rows[40:])


@pytest.fixture(scope="module")
def compared(rows, tmp_path_factory):
    axes = {"strategy": "prune-aware,fedavg,central,local", "sparsity": "0.5,0.9", "seeds": 3, "dropout": 0.2}
    return sweep(data=rows, rounds=2, clients=3, out=tmp_path_factory.mktemp("sweep"), quiet=True, **axes)


@pytest.fixture(scope="module")
def single(rows, tmp_path_factory):
    """On rows that are as poor as the real s010's."""
    poor = Splits(*(replace(part, gains=None, estimated=frozenset({"los"})) for part in (rows.train, rows.test)))
    out, settings = tmp_path_factory.mktemp("run"), {"run.label": LABEL}
    return run(data=poor, rounds=2, clients=3, validation=0.25, settings=settings, out=out, quiet=True)


def table(folder, name):
    return pd.read_csv(folder.path / "report" / f"{name}.csv", index_col=0)


def test_the_main_table_has_scipys_intervals_and_the_baselines(compared):
    shown = table(compared, "accuracy")
    for name, runs in compared.results.groupby("name"):
        low, high = stats.t.interval(0.95, 2, 100 * runs.top1.mean(), 100 * runs.top1.sem() + 1e-12)
        assert shown.loc[name, "top-1"] == pytest.approx((low + high) / 2)
        assert shown.loc[name, "top-1 margin"] == pytest.approx((high - low) / 2, abs=1e-9)
    assert list(shown.index[-5:]) == ["central", "local", "geometric", "nearest neighbours", "most frequent"]
    assert re.fullmatch(r"\d+–\d+", shown.loc["local", "top-10 note"])


def test_differences_are_from_fedavg(compared):
    shown, means = table(compared, "differences"), 100 * compared.results.groupby("name").top10.mean()
    assert set(shown.against) == {"fedavg"} and len(shown) == 4
    assert shown["top-10 difference"].to_dict() == pytest.approx((means - means["fedavg"]).drop("fedavg").to_dict())


def test_the_page_is_offline_and_every_file_says_what_it_must(compared):
    page, files = (compared.path / "report.html").read_text(), compared.path / "report"
    assert {link[:5] for link in re.findall(r'src="(.*?)"', page)} == {"data:"} and "://" not in page
    assert {compared.path / link for link in re.findall(r'href="(.*?)"', page)} == set(files.glob("[a-z]*"))
    figures = "learning-top1 top-k throughput-k bytes top10-against-sparsity line-of-sight-top1 vehicles street-iid"
    assert {f"{name}.{kind}" for name in figures.split() for kind in ("pdf", "png")} <= {
        f.name for f in files.iterdir()
    }
    for path in [*files.glob("*.csv"), *files.glob("*.tex")]:
        assert "synthetic" in path.read_text() and "adam" in path.read_text().lower()
    assert not list(compared.path.glob("*/report.html"))


def test_costs_and_absences_are_the_runs_own(compared):
    means = compared.results.groupby("name").mean(numeric_only=True)
    costs, replies = table(compared, "costs"), table(compared, "replies")
    assert costs.loc["fedavg", "traffic, MB up"] == pytest.approx(means.total_bytes_up["fedavg"] / 1e6)
    assert costs.loc[["central", "local"], "traffic, MB up"].isna().all()
    assert costs.loc["prune-aware, sparsity 0.9", "final model non-zero"] == pytest.approx(3093, abs=30)
    assert replies.dropped["fedavg"] == pytest.approx(means.total_clients_dropped["fedavg"]) and replies.dropped.any()


def test_the_way_to_a_target(compared):
    study, first = Study(compared.members), compared.runs[0].metrics
    lone = Study(compared.members[:1])
    rounds, megabytes, seconds = (entry.value for entry in ledgers.to_target(lone, first.top10[0]).rows[0][1:])
    assert (rounds, megabytes) == (1, (first.bytes_up[0] + first.bytes_down[0]) / 1e6)
    assert seconds == first.simulated_seconds[0]
    assert {str(row[1]) for row in ledgers.to_target(study, 1.0).rows} == {"never"}


def test_radio_measures_against_the_saved_model(compared, rows):
    folder, test = compared.runs[0], rows.test
    model = folder.model()
    picks = model(*batch(inputs_for(model, test), slice(None))).argmax(dim=1).numpy()
    loss = np.minimum(10 * np.log10(test.gains.max(axis=1) ** 2 / test.gains[np.arange(len(test)), picks] ** 2), 60)
    expected = {"within_1_db": (loss <= 1).mean(), "loss_db": loss.mean()}
    assert folder.summary["test"]["radio"] == pytest.approx(expected, rel=1e-4)
    assert [tables.Burst(32, 5, 20).time_for(beams) for beams in (8, 32, 33, 256)] == [1.25, 5, 20 + 5 / 32, 145]


def with_gain(compared, tmp_path, seeds, failed=()):
    """FedAvg's runs, and copies of them named median that are right on every row."""
    members = []
    for member in compared.members:
        if member.config.strategy.name == "fedavg" and (seed := member.config.run.seed) in seeds:
            copy = RunFolder(Path(shutil.copytree(member.folder.path, tmp_path / f"{len(seeds)}-{failed}-{seed}")))
            np.savez(copy.path / "details.npz", **member.folder.details | {"test/top": np.ones((100, 3))})
            if seed in failed:
                (copy.path / "summary.json").unlink()
                (copy.path / "failure.txt").write_text("the run diverged: for a test")
            strategy = member.config.strategy.model_copy(update={"name": "median"})
            members += [member, Member(member.config.model_copy(update={"strategy": strategy}), copy)]
    study = Study(members)
    return compare(study)[0].verdict, " ".join(answer(study, compare(study)))


def test_only_enough_whole_seeds_give_a_verdict(compared, tmp_path):
    verdict, words = with_gain(compared, tmp_path, [0, 1, 2])
    assert verdict == "better" and re.search(r"median is [\d.]+ points better than fedavg", words)
    verdict, words = with_gain(compared, tmp_path, [0])
    assert verdict == "inconclusive" and "With one seed" in words
    verdict, words = with_gain(compared, tmp_path, [0, 1, 2], failed=[2])
    assert verdict == "inconclusive" and "1 of 6 runs did not finish" in words


def test_each_arm_meets_the_fedavg_most_like_it(rows, tmp_path):
    axes = {"strategy": "median,fedavg", "faulty": "none,sign-flip:0.4", "partition": "iid,road"}
    done = sweep(data=rows, rounds=1, clients=3, settings=NO_REPORT, out=tmp_path, quiet=True, **axes)
    found = compare(Study(done.members))
    assert all(each.cell.partition == each.control.partition for each in found) and len(found) == 12
    assert {each.cell.arm: each.control.arm for each in found} == {
        "median, clean": "fedavg, clean",
        "median, faulty sign-flip:0.4": "fedavg, faulty sign-flip:0.4",
        "fedavg, faulty sign-flip:0.4": "fedavg, clean",
    }


def test_several_folders_pair_only_what_shares_rows_and_count_a_run_once(compared, single):
    study = read_study([compared.path, compared.runs[0].path, single.path])
    assert len(study.members) == len(compared.runs) + 1
    assert LABEL in study.arms and LABEL not in {each.cell.arm for each in compare(study)}
    assert "In some runs: without gains, throughput is unavailable." in study.caveats


def test_the_same_settings_on_changed_data_are_not_pooled(single, tmp_path):
    copy = Path(shutil.copytree(single.path, tmp_path / "copy"))
    (copy / "summary.json").write_text(json.dumps(single.summary | {"inputs": {"the test data": "other"}}))
    with pytest.raises(InputError, match="the test data changed"):
        read_study([single.path, copy])


def test_a_run_leads_with_validation_and_marks_what_the_data_lacks(single, monkeypatch, tmp_path):
    drawn, picture = {}, charts.Chart.picture

    def recorded(chart, name, caption):
        done = picture(chart, name, caption)
        drawn[name] = " ".join(text.get_text() for text in chart.figure.findobj(lambda each: hasattr(each, "get_text")))
        return done

    monkeypatch.setattr(charts.Chart, "picture", recorded)
    page = report(single, out=tmp_path, quiet=True).read_text()
    assert page == (single.path / "report.html").read_text()
    assert f"first on {100 * single.final['val_top1']:.1f}% of the synthetic validation rows" in page
    assert "direct ray clear (estimated)" in page and "throughput is unavailable" in page and "T(1)" not in page
    assert all("synthetic data" in text for text in drawn.values()) and "no throughput" in drawn["top-k"]


def test_a_label_stays_text(single):
    page = (single.path / "report.html").read_text()
    assert "<script" not in page and LABEL in html.unescape(page)
    with (single.path / "report" / "accuracy.csv").open(encoding="utf-8-sig") as file:
        assert next(csv.DictReader(file))["run"] == f"'{LABEL}"
    assert (
        r"\$\textbackslash{}frac\$ \textbackslash{}input\{x\} 100\% \&"
        in (single.path / "report/accuracy.tex").read_text()
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_every_table_compiles(single, compared, tmp_path):
    body = "\\clearpage\n".join(
        path.read_text() for each in (single, compared) for path in each.path.glob("report/*.tex")
    )
    (tmp_path / "all.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{body}\end{{document}}"
    )
    done = subprocess.run(["pdflatex", "-halt-on-error", "all.tex"], cwd=tmp_path, capture_output=True, input=b"")
    assert done.returncode == 0, done.stdout.decode()[-800:]


def test_a_report_replaces_only_its_own_unedited_files(tmp_path):
    shelve(tmp_path, {"report.html": b"1", "report/a.csv": b"1", "report/b.csv": b"1", "report/c.csv": b"1"})
    (tmp_path / "report/c.csv").write_text("edited")
    shelve(tmp_path, {"report.html": b"2", "report/a.csv": b"2"})
    assert {path.name: path.read_text() for path in tmp_path.glob("report/*.csv")} == {"a.csv": "2", "c.csv": "edited"}
    with pytest.raises(InputError, match=r"c\.csv .* never overwrites"):
        shelve(tmp_path, {"report.html": b"3", "report/c.csv": b"3"})
    assert (tmp_path / "report.html").read_text() == "2"


def test_a_failed_run_has_a_report_that_says_so(rows, tmp_path):
    done = sweep(data=rows, rounds=1, clients=3, faulty="nan:1", out=tmp_path, quiet=True)
    page = report(done.runs[0], quiet=True).read_text()
    assert "No run has finished" in page and "the run diverged" in page


@pytest.mark.parametrize(
    ("words", "message"),
    [([], "not the folder of a run"), (["--target", "90"], "fraction"), (["--burst", "32", "5", "1"], "period")],
)
def test_bad_input_exits_2(words, message, tmp_path, capsys):
    assert main([str(tmp_path), *words]) == 2
    assert message in capsys.readouterr().err
