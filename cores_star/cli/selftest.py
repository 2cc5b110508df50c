"""`cores-star selftest`."""

from dataclasses import dataclass

from cores_star.common.errors import CoresStarError


@dataclass(frozen=True)
class Selftest:
    """Check this machine's device and processes, without data or network, and print a report.

    For several processes, run: accelerate launch -m cores_star selftest
    """

    def execute(self) -> None:
        from cores_star.commands.selftest import selftest

        if failed := selftest():
            raise CoresStarError(f"These checks failed: {', '.join(failed)}. Paste the report above into a bug report.")
