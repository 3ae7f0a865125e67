"""The sentences with which a report begins."""

from collections.abc import Sequence
from statistics import fmean

from sim.reporting.comparisons import Comparison
from sim.reporting.study import Study


def answer(study: Study, comparisons: Sequence[Comparison]) -> list[str]:
    """The main finding, then what qualifies it."""
    if not study.finished:
        return ["No run has finished, so there is no result."]
    lost = sum(not member.folder.finished for member in study.members)
    warning = f"{lost} of {len(study.members)} runs did not finish." if lost else ""
    sentences = [_leader(study), warning, _evidence(study, comparisons), _without_learning(study)]
    if study.split == "validation":
        sentences.append("Validation rows lead here because settings are chosen on them; test figures follow.")
    return [sentence for sentence in sentences if sentence]


def _leader(study: Study) -> str:
    contenders = [cell for cell in study.finished if not cell.is_reference] or study.finished
    whole = [cell for cell in contenders if not cell.losses] or contenders
    hardest = min(
        study.partitions, key=lambda name: fmean([study.top1(c) for c in contenders if c.partition == name] or [100])
    )
    best = max([cell for cell in whole if cell.partition == hardest] or whole, key=study.top1)
    rows = f"the {'synthetic ' * best.values('data', study.split, 'synthetic')[0]}{study.split} rows"
    top1, top10 = (fmean(best.scores(study.split, metric)) for metric in ("top1", "top10"))
    scores = f"picks the best beam first on {top1:.1f}% of {rows}, and has it among ten on {top10:.1f}%"
    several = len(study.partitions) > 1 and best.partition == hardest
    where = f"Under {hardest}, where accuracy is lowest, " if several else ""
    if len({cell.arm for cell in contenders}) == 1:
        return f"{where}{_quoted(best.arm)} {scores}."
    kind = "federated " * (len(contenders) < len(study.finished))
    return f"{where}{_quoted(best.arm)} has the highest {kind}top-1: it {scores}."


def _evidence(study: Study, comparisons: Sequence[Comparison]) -> str:
    if not comparisons:
        return "No two arms share seeds and rows, so none are compared." if len(study.finished) > 1 else ""
    if all(each.seeds == 1 for each in comparisons):
        return "With one seed, no difference can be told from chance."
    conclusive = [each for each in comparisons if each.verdict != "inconclusive"]
    if not conclusive:
        return f"All {len(comparisons)} paired differences are inconclusive."
    largest = max(conclusive, key=lambda each: (not each.cell.is_reference, abs(each.difference.mean)))
    ours, theirs = (_quoted(study.name(cell)) for cell in (largest.cell, largest.control))
    return (
        f"Of {len(comparisons)} paired differences, {len(conclusive)} {'are' if len(conclusive) > 1 else 'is'} "
        f"conclusive: {ours} is {abs(largest.difference.mean):.1f} points {largest.verdict} than {theirs}"
        f" in top-{largest.k}{', for one' * (len(conclusive) > 1)}."
    )


def _quoted(name: str) -> str:
    return f"“{name}”" if " " in name else name


def _without_learning(study: Study) -> str:
    if not (baselines := study.baselines(study.split)):
        return ""
    (top1, first), (top10, second) = (
        max((known[metric] or 0, name) for name, known in baselines.items()) for metric in ("top1", "top10")
    )
    return f"With no network, the best top-1 is {top1:.1%} ({first}) and the best top-10 {top10:.1%} ({second})."
