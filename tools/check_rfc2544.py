"""Whether `pydrv gen --rfc2544` finds the rate of a Linux router that tc has shaped.

The router has no static neighbours, and lives in network namespaces of its own. Needs root and an
idle machine. The status is 1 if any figure is more than 5% off.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from pydrv.units import CRC, parse_sizes

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.linux_router import PATHS, gen_arguments, router
from tools.script import run_script

ALLOWED = 0.05


def main(
    paths: Annotated[str, typer.Option(help=f"Of {', '.join(PATHS)}.")] = "direct,vxlan",
    families: Annotated[str, typer.Option(help="Of 4, 6.")] = "4,6",
    sizes: Annotated[str, typer.Option(help='"" is the standard ones.')] = "128,1024",
    mbit: Annotated[float, typer.Option(help="The shaper's rate.")] = 10,
    queue_ms: Annotated[float, typer.Option(help="The length of its queue.")] = 50,
    duration: Annotated[str, typer.Option(help="Of a trial, if not the default.")] = "",
) -> None:
    for chosen, known in (paths, PATHS), (families, ("4", "6")):
        if not set(chosen.split(",")) <= set(known):
            raise typer.BadParameter(f"{chosen!r} will not do. Choose from {', '.join(known)}.")
    options = ["--rfc2544", "--tests", "throughput", "--json"]
    options += ["--size", sizes] * bool(sizes) + ["--duration", duration] * bool(duration)
    shaper = f"tbf rate {mbit}mbit burst 16kb latency {queue_ms}ms"
    worst = 0.0
    print(f"{shaper}\npath             IP  size  shaped pps   found pps   error  trials  limit")
    for path in paths.split(","):
        for family in map(int, families.split(",")):
            with router(path) as device:
                device.run(f"tc qdisc add dev right root {shaper}")
                command = [sys.executable, "-m", "pydrv", *gen_arguments(path, family), *options]
                done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                sys.exit(done.stderr)
            report = json.loads(done.stdout)
            for row in report["results"]:
                [size] = parse_sizes(row["size"])
                shaped = mbit * 1e6 / 8 / (size - CRC + PATHS[path].overhead)  # as tc counts
                error = row["throughput_pps"] / shaped - 1
                trials = sum(trial["size"] == row["size"] for trial in report["trials"])
                worst = max(worst, abs(error))
                print(
                    f"{path:16} v{family} {size:5} {shaped:11,.0f} {row['throughput_pps']:11,.0f} "
                    f"{error:+7.1%} {trials:7}  {row['limit']}",
                    flush=True,
                )
    sys.exit(worst > ALLOWED)


if __name__ == "__main__":
    run_script(main)
