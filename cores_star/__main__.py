"""`python -m cores_star`, which launchers can start."""

from cores_star.cli.main import main

main()
