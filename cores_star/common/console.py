"""Messages and progress bars. Of several processes, only the first speaks."""

import os
import sys
import time
from collections.abc import Iterable, Iterator

from tqdm import tqdm

_SECONDS_BETWEEN_LOG_LINES = (5, 60)  # they thin out as the work goes on


def _is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def say(message: str) -> None:
    if _is_first_process():
        encoding = sys.stdout.encoding or "utf-8"  # users' names may not fit the terminal's
        tqdm.write(message.encode(encoding, "backslashreplace").decode(encoding))
        sys.stdout.flush()


def warn(message: str) -> None:
    if _is_first_process():
        tqdm.write(f"Warning: {message}", file=sys.stderr)


def progress[Item](items: Iterable[Item], description: str, total: int, unit: str) -> Iterator[Item]:
    """A bar in a terminal; in a log file, a line now and then."""
    stream = sys.stderr if sys.stderr.isatty() else sys.stdout  # `accelerate launch` makes stderr a pipe
    in_terminal = stream.isatty()
    started = spoke = time.monotonic()
    hidden = not (in_terminal and _is_first_process())
    with tqdm(desc=description, total=total, unit=unit, leave=False, delay=0.3, disable=hidden, file=stream) as bar:
        for done, item in enumerate(items, 1):
            yield item
            bar.update()
            now = time.monotonic()
            if done == 1:  # the first item waits for set-up, or for its whole batch, so it says nothing of the pace
                started = now
            pause = min(max((spoke - started) / 5, _SECONDS_BETWEEN_LOG_LINES[0]), _SECONDS_BETWEEN_LOG_LINES[1])
            if not in_terminal and now - spoke > pause:
                spoke = now
                left = f", {duration((now - started) / (done - 1) * (total - done))} left" if done > 1 else ""
                say(f"{description}: {done / total:.0%}{left}")


def duration(seconds: float) -> str:
    return tqdm.format_interval(seconds)


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
