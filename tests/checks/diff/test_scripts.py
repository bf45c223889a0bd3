import json
import pickle
import random
import struct
import sys
import zlib

import pytest
from support.programs import TDTUTOR, outcome

from tdtutor.checks.diff import record
from tdtutor.errors import UserError

SCRIPT = """\
import sys, time
import torch
torch.manual_seed(0)
began = time.time()
private = torch.tensor([[int("4242") + 0.5, 2.0], [3.0, 4.0]] * 8)
model = torch.nn.Linear(2, 1)
optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(3):
    optimiser.zero_grad()
    batch = torch.stack([private[at] for at in range(16)]).log()
    model(batch + torch.randn(16, 2)).square().mean().backward()
    optimiser.step()
print("user", sys.argv[1], type(sys.stdout).__name__)
print(f"took {time.time() - began}", file=sys.stdout)
"""


def run(folder, source, *options):
    (folder / "job.py").write_text(source)
    command = [*TDTUTOR, "run", *options, "--json", "found.json", "job.py", "hunter"]
    code, output, said = outcome(command, folder)
    [entry] = json.loads((folder / "found.json").read_text())["runs"]
    return code, output, said, entry["findings"]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    code, output, said, findings = run(folder, SCRIPT, "--record", "good.run")
    assert (code, findings) == (0, []), said
    assert output.startswith("user hunter TextIOWrapper\n")
    return folder


def test_moved_and_renamed_lines_pass_a_strict_run(recorded):
    source = "# moved down\n\n" + SCRIPT.replace("model", "net").replace("batch", "rows")
    code, _, said, findings = run(recorded, source, "--strict", "--follow", "--against", "good.run")
    assert (code, findings) == (0, []) and "3 optimizer steps" in said


def test_a_line_that_computes_nothing_is_found_among_the_edits(recorded):
    source = SCRIPT.replace("    optimiser.zero_grad()", "    optimiser.zero_grad")
    code, _, _, [finding] = run(recorded, source, "--strict", "--against", "good.run")
    assert (code, finding["tool"], finding["rule"]) == (1, "diff", "diff/gradients")
    assert finding["trail"][0]["text"] == "optimiser.zero_grad"


def test_a_script_with_no_seed_is_told_so_and_a_crash_keeps_the_earlier_record(recorded):
    before = (recorded / "good.run").read_bytes()
    source = SCRIPT.replace("torch.manual_seed(0)", "") + "1 / 0"
    code, _, _, [finding] = run(recorded, source, "--against", "good.run", "--record", "good.run")
    assert (code, finding["rule"]) == (1, "diff/not-repeatable")
    assert "Linear" in finding["origin"]["text"]
    assert (recorded / "good.run").read_bytes() == before


def test_the_record_holds_no_sample_argument_or_printed_word(recorded):
    body = zlib.decompress((recorded / "good.run").read_bytes().partition(b"\n")[2])
    assert b"hunter" not in body and b"4242.5" not in body
    assert struct.pack("<d", 4242.5) not in body and struct.pack("<d", 4244.5) not in body


def test_a_wrong_file_is_refused_before_the_script_runs(tmp_path):
    (tmp_path / "job.py").write_text("print('ran')")
    for options in (["--record", "job.py"], ["--against", "job.py"], ["--against", "absent"]):
        code, output, said = outcome([*TDTUTOR, "run", *options, "job.py"], tmp_path)
        assert (code, output) == (2, "") and options[1] in said and "Traceback" not in said


def test_reading_a_record_loads_no_numpy(recorded):
    (recorded / "bare.py").write_text("import sys; print({'numpy', 'torch'} & set(sys.modules))")
    command = [*TDTUTOR, "run", "--against", "good.run", "bare.py"]
    _, output, said = outcome(command, recorded)
    assert output == "set()\n" and "Not judged" in said


def test_a_foreign_later_or_oversized_record_gets_a_clear_error(tmp_path):
    start = b"tdtutor run record, format %d\n"
    files = {
        "not a record": pickle.dumps(sys.exit),
        "later tdtutor": start % 2,
        "limit": start % 1 + zlib.compress(bytes(record.LARGEST + 1), 1),
        "damaged": start % 1 + zlib.compress(b"[]\n"),
    }
    for words, data in files.items():
        (tmp_path / "a.run").write_bytes(data)
        with pytest.raises(UserError, match=words):
            record.load(tmp_path / "a.run")


def test_a_damaged_record_gets_a_clear_error(recorded, tmp_path):
    whole, chance = (recorded / "good.run").read_bytes(), random.Random(0)
    assert record.load(recorded / "good.run").to_bytes() == whole
    for _ in range(50):
        at = chance.randrange(40, len(whole))
        for data in (whole[:at], whole[:at] + bytes([whole[at] ^ 255]) + whole[at + 1 :]):
            (tmp_path / "a.run").write_bytes(data)
            with pytest.raises(UserError, match="damaged"):
                record.load(tmp_path / "a.run")
