"""Times linform beside its peers, and prints a Markdown table.

Each cell is a median time and the peak extra memory. The exit status is 1 if linform fails or
an answer is in dispute. A missed goal is only reported.
"""

import argparse
import os
import platform
import sys
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from harness import Outcome, Record, Workload, measure

PEERS = ("statsmodels", "pyfixest", "polars-ds", "scikit-learn")
HEADINGS = (
    *("Workload", "Rows", "linform", *PEERS),
    *("Against the fastest", "Against statsmodels", "Bare work", "Notes"),
)
FEWEST_ROWS = 1000


def all_workloads() -> dict[str, list[Workload]]:
    files = sorted((Path(__file__).parent / "workloads").glob("*.py"))
    return {file.stem: import_module(f"workloads.{file.stem}").WORKLOADS for file in files}


def select(words: list[str], everything: bool) -> list[Workload]:
    return [
        workload
        for file, workloads in all_workloads().items()
        for workload in workloads
        if any(word == file or word.lower() in workload.name.lower() for word in words)
        or (not words and (everything or workload.headline))
    ]


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def cost(record: Record | None) -> str:
    if record is None:
        return ""
    if record.failure:
        return "failed"
    return f"{duration(record.seconds)}, {record.peak_bytes / 1e6:,.0f} MB"


def speedups(outcome: Outcome) -> dict[str, float]:
    """linform's lead over each peer that finished, and over the fastest."""
    own = outcome.records["linform"]
    leads = {
        name: record.seconds / own.seconds
        for name, record in outcome.records.items()
        if record is not own and not (record.failure or own.failure)
    }
    return {**leads, "fastest": min(leads.values())} if leads else {}


def notes(outcome: Outcome) -> list[str]:
    found, leads = [], speedups(outcome)
    for name, record in outcome.records.items():
        if record.failure:
            found.append(f"{name} raised {record.failure[:100]}")
            continue
        if name not in ("linform", *PEERS):
            found.append(f"{name}: {cost(record)}")
        if record.worst_error > outcome.workload.rtol:
            found.append(f"{name} is off by {record.worst_error:.0e}")
    for name, goal in outcome.workload.goals.items():
        if leads.get(name, goal) < goal:
            found.append(f"missed {goal:g}× {name}")
    return found


def is_sound(outcome: Outcome) -> bool:
    """Where the right answer is known, a peer that misses it casts no doubt on linform."""
    own, workload = outcome.records["linform"], outcome.workload
    judged = [own] if workload.expected else outcome.records.values()
    return not own.failure and all(record.worst_error <= workload.rtol for record in judged)


def cells(outcome: Outcome) -> list[str]:
    own, bare, leads = outcome.records["linform"], outcome.bare, speedups(outcome)
    distance = ""
    if bare and not own.failure:
        distance = f"{duration(bare.seconds)} (linform {own.seconds / bare.seconds:.1f}×)"
    return [
        outcome.workload.name,
        f"{outcome.rows:,}",
        *(cost(outcome.records.get(name)) for name in ("linform", *PEERS)),
        *(f"{leads[name]:,.1f}×" if name in leads else "" for name in ("fastest", "statsmodels")),
        distance,
        "; ".join(notes(outcome)),
    ]


def print_row(row: list[str] | tuple[str, ...]) -> None:
    print("|", " | ".join(cell.replace("|", "\\|") for cell in row), "|", flush=True)


def setting() -> str:
    packages = ", ".join(f"{name} {version(name)}" for name in ("numpy", "pandas", *PEERS))
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    return f"{machine}; Python {platform.python_version()}, {packages}."


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="part of a workload's name, or its file's stem")
    parser.add_argument("--all", action="store_true", help="every workload, not only the headline")
    parser.add_argument("--list", action="store_true", help="name the workloads and run none")
    parser.add_argument("--scale", type=float, default=1.0, help="multiply the rows by this")
    arguments = parser.parse_args()
    workloads = select(arguments.words, arguments.all)
    if not workloads:
        parser.error("no workload has such a name; see --all --list")
    if not arguments.scale > 0:
        parser.error("--scale must be positive")
    if arguments.list:
        print("\n".join(workload.name for workload in workloads))
        return 0
    print(setting(), end="\n\n")
    print_row(HEADINGS)
    print_row(["---"] * len(HEADINGS))
    sound = True
    for workload in workloads:
        rows = max(round(workload.rows * arguments.scale), min(workload.rows, FEWEST_ROWS))
        outcome = measure(workload, rows)
        print_row(cells(outcome))
        sound &= is_sound(outcome)
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
