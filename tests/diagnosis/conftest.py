import logging

import pytest


@pytest.fixture(autouse=True)
def no_rule_breaks():
    """`diagnose` hides a rule's exception from its caller, but not from these tests."""
    broken = []
    handler = logging.Handler()
    handler.emit = lambda record: broken.append(logging.Formatter().format(record))
    logger = logging.getLogger("tdtutor.diagnosis")
    logger.addHandler(handler)
    yield broken
    logger.removeHandler(handler)
    assert not broken, "\n".join(broken)
