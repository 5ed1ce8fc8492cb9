"""Results as plain text, Markdown, LaTeX and CSV. In each, the user's names stay text."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence

import shiftkit
from shiftkit_sweep.results import Entry, Results

LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*`\"'!?"},  # or they would combine
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "→": r"$\rightarrow$",
    "±": r"$\pm$",
}


class Sheet:
    """The cells and notes that the formats share. The first `names` columns hold no number."""

    def __init__(self, results: Results) -> None:
        pairs = list(results.rows[0].entries)
        self.names = 2 if any(row.title for row in results.rows) else 1
        titles = [pair.title or results.metric.replace("_", " ") for pair in pairs]
        self.head = ["recipe", "setting"][: self.names] + titles + ["mean"] * (len(pairs) > 1)
        self.body = [
            [row.recipe, row.title][: self.names]
            + [
                _cell(entry, len(results.seeds))
                for entry in [*row.entries.values(), *[row.overall] * (len(pairs) > 1)]
            ]
            for row in results.rows
        ]
        self.notes = list(dict.fromkeys(_notes(results)))


def _cell(entry: Entry, seeds: int) -> str:
    if entry.mean is None:
        return "failed" if entry.failed else "n/a"
    spread = "" if entry.spread is None else f" ± {100 * entry.spread:.1f}"
    count = f" ({len(entry.by_seed)} of {seeds})" if len(entry.by_seed) < seeds else ""
    return f"{100 * entry.mean:.1f}{spread}{count}"


def _notes(results: Results) -> Iterator[str]:
    metric, seeds = results.metric.replace("_", " ").capitalize(), results.seeds
    over = "mean ± standard deviation over seeds" if len(seeds) > 1 else "seed"
    yield f"{metric} in percent, {over} {', '.join(map(str, seeds))}."
    for row in (row for row in results.rows if row.selection):
        for pair, entry in row.entries.items():
            if entry.setting:
                where = f", {pair.title}" if pair.title else ""
                yield f"{row.recipe}{where}, {row.label}: {entry.setting}"
    for run in results.runs:
        for caveat in run.scores.caveats if run.scores else ():
            yield f"{', '.join(filter(None, (run.recipe, run.setting)))}: {caveat}"
    if results.failed:
        yield f"{len(results.failed)} of {len(results.runs)} runs failed; runs.csv says why."
    if waiting := sum(not (run.scores or run.error) for run in results.runs):
        yield f"{waiting} of {len(results.runs)} runs have not finished."


def _one_line(text: str) -> str:
    return "".join(each if each.isprintable() else " " for each in text)


def plain(results: Results) -> str:
    sheet = Sheet(results)
    rows = [list(map(_one_line, row)) for row in (sheet.head, *sheet.body)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["   ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]
    return "\n".join([*lines, "", *map(_one_line, sheet.notes)])


def markdown(results: Results) -> str:
    def text(cell: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#@]|(?<=www)\.|:(?=/)", r"\\\g<0>", _one_line(cell))

    def item(note: str) -> str:
        return "- " + re.sub(r"^(\d*)([-+.)])", r"\1\\\2", text(note).lstrip())

    sheet = Sheet(results)
    head, *body = (f"| {' | '.join(map(text, row))} |" for row in (sheet.head, *sheet.body))
    rule = "|---" * sheet.names + "|--:" * (len(sheet.head) - sheet.names) + "|"
    return "\n".join([head, rule, *body, "", *map(item, sheet.notes), ""])


def latex(results: Results) -> str:
    def text(cell: str) -> str:
        escaped = "".join(LATEX.get(each, each) for each in _one_line(cell))
        return re.sub("-(?=-)", "-{}", escaped)

    sheet = Sheet(results)
    head, *body = (" & ".join(map(text, row)) + r" \\" for row in (sheet.head, *sheet.body))
    columns = "l" * sheet.names + "r" * (len(sheet.head) - sheet.names)
    table = [r"\toprule", head, r"\midrule", *body, r"\bottomrule"]
    notes = [rf"\par {{\footnotesize {text(note)}}}" for note in sheet.notes]
    begin = [r"% Needs \usepackage{booktabs}", rf"\begin{{tabular}}{{{columns}}}"]
    return "\n".join([*begin, *table, r"\end{tabular}", *notes, ""])


def table_csv(results: Results) -> str:
    head = ("recipe", "setting", "selection", "source", "target", "metric", "mean", "std", "seeds")
    lines = []
    for row in results.rows:
        selection = "oracle" if row.oracle else row.selection
        entries = [(pair.source, pair.target, entry) for pair, entry in row.entries.items()]
        for source, target, entry in entries + [("", "mean", row.overall)] * (len(entries) > 1):
            about = (row.recipe, entry.setting, selection, source, target, results.metric)
            lines.append((*about, entry.mean, entry.spread, len(entry.by_seed)))
    return _csv(head, lines)


def runs_csv(results: Results) -> str:
    scores = ("score", "validation", "information")
    head = (
        "recipe",
        "setting",
        "source",
        "target",
        "seed",
        *scores,
        "selection",
        "folder",
        "error",
    )
    lines = (
        (
            *(run.recipe, run.setting, run.pair.source, run.pair.target, run.seed),
            *(getattr(run.scores, name, None) for name in scores),
            "oracle" if run.scores and run.scores.oracle else None,
            *(run.folder and run.folder.relative_to(results.folder).as_posix(), run.error),
        )
        for run in results.runs
    )
    return _csv(head, lines)


def _csv(head: Sequence[str], lines: Iterable[Sequence[object]]) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(head)
    for line in lines:
        writer.writerow(shiftkit.as_cell(each) if isinstance(each, str) else each for each in line)
    return text.getvalue()


FILES = {"table.md": markdown, "table.tex": latex, "table.csv": table_csv, "runs.csv": runs_csv}


def write_tables(results: Results) -> None:
    for name, render in FILES.items():
        with shiftkit.replacing(results.folder / name) as draft:
            draft.write_text(render(results), encoding="utf-8", errors="backslashreplace")
