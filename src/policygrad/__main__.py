"""Runs the command line, as `python -m policygrad`."""

import sys

from policygrad.cli import main

sys.exit(main())
