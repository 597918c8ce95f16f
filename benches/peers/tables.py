"""Prints each run as it ends, and at last the medians and the ratios."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from figures import Figures


@dataclass
class Summary:
    """Of one engine's runs of one workload."""

    events_per_second: float
    cpu_microseconds: float
    peak_rss_mb: float

    @staticmethod
    def of(runs: Sequence[Figures], events: int) -> "Summary":
        return Summary(
            events / median(run.seconds for run in runs),
            median(run.cpu_seconds for run in runs) / events * 1e6,
            median(run.peak_rss_mb for run in runs),
        )

    def __str__(self) -> str:
        rate, cpu, memory = self.events_per_second, self.cpu_microseconds, self.peak_rss_mb
        return f"{rate:>11,.0f}{cpu:>14.2f}{memory:>9,.0f}"


HEADER = f"{'workload':<11}{'engine':<18}{'events/s':>11}{'CPU µs/event':>14}{'RSS MB':>9}"


def print_line(workload: str, engine: str, text: str) -> None:
    print(f"{workload:<11}{engine:<18}{text}", flush=True)


def ratios(engines: Mapping[str, Summary], ours: Sequence[str]) -> dict[str, str]:
    """One workload's row. A figure is left out if an engine that it needs gave no right answer."""

    def best(peer: str) -> float:
        rates = (it.events_per_second for name, it in engines.items() if name.startswith(peer))
        return max(rates, default=0)

    def each(figures: Iterable[str]) -> str:
        return ", ".join(figures) or "-"

    present = {name: engines[name] for name in ours if name in engines}
    row = {}
    for peer, title in (("flink", "Flink's best"), ("spark", "Spark")):
        for name, own in present.items():
            if best(peer):
                row[f"{name} against {title}"] = f"{own.events_per_second / best(peer):.2f}"
    row["CPU µs an event"] = each(f"{own.cpu_microseconds:.2f}" for own in present.values())
    row["DuckDB's"] = f"{engines['duckdb'].cpu_microseconds:.2f}"
    row["peak RSS, MB"] = each(f"{own.peak_rss_mb:.0f}" for own in present.values())
    return row


def print_summary(workloads: Mapping[str, Mapping[str, Summary]], ours: Sequence[str]) -> None:
    print(f"\nMedians\n{HEADER}")
    for workload, engines in workloads.items():
        for engine, summary in engines.items():
            print_line(workload, engine, str(summary))
    if not ours:
        return
    rows = {workload: ratios(engines, ours) for workload, engines in workloads.items()}
    titles = list(dict.fromkeys(title for row in rows.values() for title in row))
    print(f"\n| workload | {' | '.join(titles)} |\n|{' --- |' * (len(titles) + 1)}")
    for workload, row in rows.items():
        print(f"| {workload} | {' | '.join(row.get(title, '-') for title in titles)} |")
