"""For users' own test suites: the CI gate as an assertion, and the contract that every adapter must keep."""

from pc_plugins.testing.contract import AdapterContract, Example
from pc_plugins.testing.gate import assert_requirements

__all__ = ["AdapterContract", "Example", "assert_requirements"]
