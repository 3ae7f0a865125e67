"""The page, and the files of its figures and tables."""

import base64
from collections.abc import Iterable
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from fedbeam import __version__
from sim.display import rows_words
from sim.reporting import ledgers, places, tables
from sim.reporting.answer import answer
from sim.reporting.charts import Picture, house_style
from sim.reporting.comparisons import compare
from sim.reporting.curves import Curves
from sim.reporting.formats import Number, Table, as_csv, as_latex
from sim.reporting.shelf import FILES_FOLDER, PAGE_FILE
from sim.reporting.study import Study, data_caveats

Part = Table | Picture | None


def render(study: Study, target: float | None, burst: tables.Burst) -> dict[str, bytes]:
    """Every file of the report, by its path within the report's folder."""
    comparisons = compare(study)
    sections: dict[str, Iterable[Part]] = {"Problems": [ledgers.problems(study)]}
    if study.finished:
        curves, splits = Curves(study), dict.fromkeys([study.split, "test"])
        with house_style():
            sections |= {
                "Results": [*(tables.accuracy(study, split) for split in splits), *curves.against_settings()],
                "Differences": [tables.differences(study, comparisons)],
                "Learning": [*curves.learning(), ledgers.to_target(study, target), ledgers.replies(study)],
                "Cost": [ledgers.costs(study), *curves.against_bytes()],
                "Beams": [*curves.against_k(), tables.radio(study, burst)],
                "Line of sight": [tables.line_of_sight(study), *places.line_of_sight(study)],
                "Vehicles": [ledgers.skew(study), *places.vehicles(study), *places.street_maps(study)],
            }
    parts = {title: kept for title, each in sections.items() if (kept := [part for part in each if part])}
    settings = ledgers.settings(study)

    files: dict[str, bytes] = {}
    for part in [*(part for each in parts.values() for part in each), settings]:
        if isinstance(part, Table):
            forms = {"csv": as_csv(part).encode("utf-8-sig"), "tex": as_latex(part).encode()}
        else:
            forms = {"png": part.png, "pdf": part.pdf}
        files |= {f"{FILES_FOLDER}/{part.name}.{suffix}": content for suffix, content in forms.items()}

    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    templates.tests |= {
        "table": lambda part: isinstance(part, Table),
        "figure": lambda entry: isinstance(entry, Number),
    }
    templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
    page = templates.get_template("page.html").render(
        title=study.title or _title(study),
        answer=answer(study, comparisons),
        facts=_facts(study),
        caveats=data_caveats(study.summaries, in_full=True),
        sections=parts,
        settings=settings,
        folder=FILES_FOLDER,
        version=__version__,
    )
    return files | {PAGE_FILE: page.encode()}


def _title(study: Study) -> str:
    if len(study.cells) == 1:
        return ", ".join(filter(None, (study.cells[0].arm, study.cells[0].partition)))
    counts = {"arms": len(study.arms), "partitions": len(study.partitions)}
    return "A comparison of " + " under ".join(f"{count} {what}" for what, count in counts.items() if count > 1)


def _facts(study: Study) -> dict[str, str]:
    configs = [member.config for member in study.members]
    facts: dict[str, list[object]] = {
        "model": [config.model.name for config in configs],
        "vehicles": [config.federation.clients for config in configs if config.strategy.name != "central"],
        "rounds": [config.run.rounds for config in configs],
        "seeds": [config.run.seed for config in configs],
    }
    for summary in study.summaries:
        for split, rows in summary["data"].items():
            facts.setdefault(split, []).append(rows_words(rows))
    separators = {name: "; " if isinstance(each[0], str) else ", " for name, each in facts.items() if each}
    return {name: between.join(dict.fromkeys(map(str, facts[name]))) for name, between in separators.items()}
