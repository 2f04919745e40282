"""Every guarantee on every kind of env that the dev extra installs."""

from integration.conformance.guarantees import Guarantees, generate_cells
from integration.conformance.kinds import KINDS

pytest_generate_tests = generate_cells


class TestConformance(Guarantees):
    kinds = KINDS
