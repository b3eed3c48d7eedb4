"""Check your exercises: those of one lesson, one by its name, or all."""

import argparse
import importlib
import signal
import sys
import textwrap
import traceback

import kit
from checks import EXERCISES, driver, others  # noqa: F401  (They fill EXERCISES.)

import pydrv

CPU_SECONDS = 5  # A check takes milliseconds.


def endless(*_):
    raise AssertionError(f"still running after {CPU_SECONDS} s: is there a loop with no way out?")


def attempt(exercise, folder):
    """What is wrong with the answer in `folder`, or None."""
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
    try:
        exercise.check(importlib.import_module(f"{folder}.{exercise.file}"))
    except NotImplementedError as error:
        return kit.unwritten(error)
    except (AssertionError, TimeoutError, pydrv.Error) as error:
        return textwrap.fill(str(error), 74)
    except Exception:
        return traceback.format_exc().rstrip()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", nargs="?", help="a lesson's number or an exercise's name")
    parser.add_argument("--solutions", action="store_true", help="check those instead")
    options = parser.parse_args()
    chosen = [each for each in EXERCISES if options.which in (None, each.name, str(each.lesson))]
    if not chosen:
        parser.error(f"choose a lesson from 1 to 8, or {', '.join(e.name for e in EXERCISES)}")

    signal.signal(signal.SIGVTALRM, endless)
    failures = 0
    for exercise in sorted(chosen, key=lambda exercise: exercise.lesson):
        problem = attempt(exercise, "solutions" if options.solutions else "exercises")
        print(f"{'FAIL' if problem else 'ok':4}  lesson {exercise.lesson}: {exercise.name}")
        if problem:
            print(textwrap.indent(problem, " " * 6))
            failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
