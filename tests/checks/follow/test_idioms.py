import runpy
from pathlib import Path

import pytest
import torch

from tdtutor import watch

IDIOMS = runpy.run_path(str(Path(__file__).with_name("idioms.py")))


def watched(name, context=torch.enable_grad):
    torch.manual_seed(0)
    with watch(follow=True) as found:
        with context():
            loss = IDIOMS[name]()
        loss.backward()
    return found


def autocast():
    return torch.autocast("cpu", torch.bfloat16)


@pytest.mark.parametrize("name", [name for name in IDIOMS if name.startswith("sound_")])
def test_mixing_that_is_meant_gives_no_finding(name):
    found = watched(name)
    assert not found.findings, found
    assert "No row, group, episode or padding that it followed reached another" in repr(found)


@pytest.mark.parametrize("name", [name for name in IDIOMS if name.startswith("leaks_")])
def test_a_leak_is_found_at_its_line(name):
    (finding,) = watched(name).findings
    assert finding.rule == IDIOMS[name].__doc__
    assert finding.origin.text.endswith("# fault"), finding


@pytest.mark.parametrize("name", ["leaks_softmax_over_rows", "leaks_unmasked_loss"])
def test_autocast_changes_no_finding(name):
    assert watched(name, autocast).findings[0].cause == watched(name).findings[0].cause


def test_a_contrastive_loss_is_told_how_to_say_that_it_is_meant():
    (finding,) = watched("leaks_contrastive_loss").findings
    assert "cannot be told from a contrastive loss" in finding.fix
    assert "# tdtutor: ignore" in finding.fix
