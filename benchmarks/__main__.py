"""lakefeed beside its baselines and its limits. docs/performance.md explains the method."""

import argparse
import os
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import report, s3
from benchmarks.scenarios import SCENARIOS
from benchmarks.stage import Stage
from tests.servers.base import OFFLINE
from tests.servers.kafka import Kafka


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    names = [*SCENARIOS, "s3"]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--scale", type=float, default=1, help="of every size")
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="draw the wall times into this image")
    parser.add_argument("--without", nargs="+", default=[], metavar="CONTENDER", help="such as Spark or Paimon")
    parser.add_argument("--keep", type=Path, help="a folder for the topics and lakes, which a later run uses again")
    options = parser.parse_args()
    os.environ.update(OFFLINE)
    with ExitStack() as stack:
        folder = (options.keep or Path(stack.enter_context(TemporaryDirectory(prefix="lakefeed-bench-")))).resolve()
        kafka = Kafka(folder / "kafka")
        stack.callback(kafka.stop)  # After a kill, its next start would check every topic.
        stage, results = Stage(folder, kafka), []
        print(report.HEADER, flush=True)
        for name in filter(SCENARIOS.__contains__, options.only):
            for comparison in SCENARIOS[name](stage, options.scale):
                results.append(report.compare(comparison, options.repeat, options.without))
                print(results[-1].rows(), flush=True)
                if options.chart:
                    report.chart(results, options.chart)
        for work, counts in s3.traffic(stage, options.scale).items() if "s3" in options.only else ():
            print(f"\nOn S3, {work}: {', '.join(f'{count:,} {name}' for name, count in counts.items())}")


main()
