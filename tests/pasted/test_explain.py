import html
import io
import json
import re
import subprocess
import sys
import textwrap
import traceback
import warnings
from argparse import Namespace
from functools import cache

import gymnasium as gym
import pytest
import torch
from IPython.core.ultratb import FormattedTB
from support.failing import Kettle, kettle_declaring
from tensordict import TensorDict, lazy_stack
from torch.utils.data import DataLoader
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, ReplayBuffer, Unbounded
from torchrl.envs import GymWrapper, check_env_specs

from tdtutor.cli import explain
from tdtutor.errors import UserError

pytestmark = pytest.mark.filterwarnings("ignore")


LESSONS = [
    "batch_dims", "last_batch", "collate_kwargs", "collector_stacking", "lazy_stack_tokens",
    "async_info", "silent_broadcast", "env_specs", "odd_sample", "replay_storage", "aliasing",
]  # fmt: skip


def batch_dims():
    TensorDict({"pixels": torch.zeros(3, 2)}, batch_size=[4])


def last_batch(batch_size=8):
    torch.zeros(4, 2)[range(batch_size), torch.zeros(4, dtype=torch.long)]


def collate_kwargs():
    def collate(rows):
        return TensorDict({"x": torch.stack(rows, dim=0)}, batch_size=[2], _run_checks=False)

    list(DataLoader(torch.zeros(4), batch_size=2, collate_fn=collate))


def collector_stacking():
    list(Collector(Kettle([5], heat=torch.zeros(1)), frames_per_batch=8, total_frames=8))


def lazy_stack_tokens():
    lazy_stack([TensorDict(full=torch.zeros(size)) for size in (3, 5)]).get("full")


def async_info():
    GymWrapper(gym.make_vec("CartPole-v1", 2, vectorization_mode="sync"))


def silent_broadcast():
    torch.nn.functional.binary_cross_entropy_with_logits(torch.zeros(4, 1), torch.zeros(4))


def env_specs():
    check_env_specs(kettle_declaring(Unbounded((2,))))


def odd_sample():
    list(DataLoader([torch.zeros(3), torch.zeros(3), torch.zeros(4)], batch_size=3))


def replay_storage():
    buffer = ReplayBuffer(storage=LazyTensorStorage(4))
    for size in (2, 3):
        buffer.add(TensorDict(x=torch.zeros(size)))


def aliasing():
    torch.zeros(1).expand(3).add_(1)


def unrelated():
    json.dumps(torch.zeros(1))


def error_of(lesson):
    with pytest.raises(Exception) as raised:  # noqa: B017 (each lesson has its own)
        globals()[lesson]()
    return raised.value


@cache
def paste_of(lesson):
    text = "".join(traceback.format_exception(error_of(lesson)))
    return text.replace(f"in {lesson}", "in main")  # the answer must not be in the question


@pytest.fixture
def run(tmp_path, capsys):
    def run(paste):
        path = tmp_path / "paste.txt"
        path.write_bytes(paste if isinstance(paste, bytes) else paste.encode())
        capsys.readouterr()
        code = explain.main(Namespace(file=str(path), encoding=None))
        output = capsys.readouterr().out
        named = re.findall(r"(?:Likely lesson|Lesson that may fit): (\w+)", output)
        lessons = list(dict.fromkeys(named))
        assert ("match on text" if code == 0 else "No match") in output
        assert code == 0 or not lessons
        return lessons, output

    return run


def prefixed(prefix):
    return lambda text: textwrap.indent(text, prefix)


def in_a_report(text):
    return (
        "## Describe the bug\nMy dataset and collector worked last week.\n"
        f"```python\nimport torch\n```\n```\n{text}```\n## System info\ntorchrl 0.4.0, “naïve”\n"
    )


def on_windows(text):
    return text.replace('File "/', 'File "C:/new/René/').replace("/", "\\").replace("\n", "\r\n")


MANGLES = {
    "plain": lambda text: text,
    "report": in_a_report,
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: on_windows(text).encode("utf-16"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "cp1252": lambda text: on_windows(in_a_report(text)).encode("cp1252"),
    "colours": lambda text: re.sub(r"\w+", "\x1b[1;31m\\g<0>\x1b[0m", text),
    "colours with no escape": lambda text: re.sub(r"\w+", r"[0;31m\g<0>[0m", text),
    "quoted": prefixed("> > "),
    "ranks": prefixed("[rank0]: "),
    "log stamps": prefixed("2025-01-02T03:04:05.678Z "),
    "html": lambda text: html.escape(text).replace("\n", "<br>").replace(" ", "&nbsp;"),
    "json": lambda text: json.dumps({"stderr": on_windows(text)}),
    "one line": lambda text: text.replace("\n", " "),
    "no breaks at all": lambda text: text.replace("\n", ""),
    "wrapped and quoted": lambda text: "\n> ".join(re.findall(".{1,37}", text)),
    "no underscores": lambda text: text.replace("_", ""),
    "markdown": lambda text: re.sub(r"__(\w+)__", r"**\1**", text).replace("_", "\\_"),
    "a later error": lambda text: text + "\nAnd then:\n" + paste_of("unrelated"),
    "an earlier error": lambda text: paste_of("unrelated") + text,
    "no first line": lambda text: text.partition("\n")[2],
}


@pytest.mark.parametrize("mangle", MANGLES)
@pytest.mark.parametrize("lesson", LESSONS)
def test_names_the_one_lesson_however_it_was_pasted(run, lesson, mangle):
    assert run(MANGLES[mangle](paste_of(lesson)))[0] == [lesson]


@pytest.mark.parametrize("mangle", MANGLES)
def test_says_when_nothing_matches(run, mangle):
    assert "No match" in run(MANGLES[mangle](paste_of("unrelated")))[1]


@pytest.mark.parametrize("lesson", LESSONS)
def test_ipython_format(run, lesson):
    error = error_of(lesson)
    paste = FormattedTB(mode="Context").text(type(error), error, error.__traceback__, tb_offset=1)
    assert run(paste)[0] == [lesson]


@pytest.mark.parametrize("lesson", [*LESSONS, "unrelated"])
def test_pytest_format(run, lesson):
    paste = str(pytest.ExceptionInfo.from_exception(error_of(lesson)).getrepr(style="long"))
    assert run(paste)[0] == [lesson] * (lesson in LESSONS)


@pytest.mark.parametrize("mangle", ["plain", "one line", "json", "html", "colours", "utf-16"])
def test_gives_what_the_text_shows(run, mangle):
    def output(lesson):
        return run(MANGLES[mangle](paste_of(lesson)))[1]

    assert "Shapes: [3] and [4]\n  Entry: 2" in output("odd_sample")
    assert "Shapes: [8] and [4]\n" in output("last_batch")
    assert "Key: full\n" in output("lazy_stack_tokens")
    assert "Stray keyword: _run_checks\n" in output("collate_kwargs")


def test_finds_the_stray_keyword_in_the_reports_code_or_without_its_underscores(run):
    last_line = paste_of("collate_kwargs").splitlines()[-1]
    code = "TensorDict(\n    {'x': stack(rows, dim=0)},\n    batchsize=[2],\n)\nmy_loader\n"
    assert "Stray keyword: batchsize\n" in run(code + last_line)[1]
    assert "Stray keyword: runchecks\n" in run(paste_of("collate_kwargs").replace("_", ""))[1]


def test_a_bare_message_goes_by_the_words_around_it(run):
    last_line = paste_of("odd_sample").splitlines()[-1]
    assert run(last_line)[0] == ["odd_sample", "collector_stacking"]
    assert run(f"My collector stops with\n{last_line}")[0] == ["collector_stacking"]


def test_a_message_in_a_quoted_source_line_was_not_raised(run):
    message = str(error_of("odd_sample"))
    assert run(f'   12 raise RuntimeError(\n   13 "{message}"\n{paste_of("unrelated")}')[0] == []


def test_a_general_shape_error_lists_its_causes_unless_the_report_points_at_one(run):
    with pytest.raises(RuntimeError) as raised:
        torch.zeros(2) + torch.zeros(3)
    paste = "".join(traceback.format_exception(raised.value))
    assert "Likel" not in run(paste)[1] and run(paste)[1].count("\n  - ") == 4
    assert run(f"This comes only on the last batch:\n{paste}")[0] == ["last_batch"]


def test_a_warning_counts_unless_an_error_matches(run):
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.nn.functional.mse_loss(torch.zeros(4, 1), torch.zeros(4))
    warning = f"train.py:3: UserWarning: {caught[0].message}\n"
    assert run(warning)[0] == ["silent_broadcast"]
    assert run(warning + paste_of("odd_sample"))[0] == ["odd_sample"]


def test_a_removed_name(run):
    with pytest.raises(ImportError) as raised:
        from torchrl.data import CompositeSpec  # noqa: F401
    lessons, output = run("".join(traceback.format_exception(raised.value)))
    assert lessons == ["collate_kwargs"] and "Name: CompositeSpec" in output


def test_a_list_of_installed_packages_is_not_a_frame(run):
    with pytest.raises(TypeError) as raised:
        textwrap.fill("text", widht=3)
    paste = "".join(traceback.format_exception(raised.value))
    assert run(f"{paste}tensordict 0.5.0\ntorchrl 0.5.0")[0] == []


def test_two_failures_give_two_lessons_in_their_order(run):
    assert run(paste_of("last_batch") + paste_of("batch_dims"))[0] == ["last_batch", "batch_dims"]


@pytest.mark.parametrize(
    ("paste", "cause"),
    [(b" \n", "empty"), (b"\x89PNG\r\n", "image"), (b"x" * (explain.SIZE_LIMIT + 1), "2 MiB")],
    ids=["empty", "image", "large"],
)
def test_refuses_bad_input(run, paste, cause):
    with pytest.raises(UserError, match=cause):
        run(paste)


@pytest.mark.parametrize(
    ("encoding", "key"), [("gbk", "奖励"), ("cp1251", "приз"), ("cp1252", "été")]
)
def test_another_encoding_is_named_as_the_cause_and_can_be_given(cli, tmp_path, encoding, key):
    with pytest.raises(KeyError) as raised:
        TensorDict(x=torch.zeros(1))[key]
    path = tmp_path / "paste.txt"
    path.write_bytes(f"KeyError: {raised.value}".encode(encoding))
    status, said = cli("explain", path)
    assert status == 0 and "not valid UTF-8" in said and "--encoding" in said
    status, said = cli("explain", path, "--encoding", encoding)
    assert status == 0 and f"Key: {key}\n" in said and "--encoding" not in said
    assert "not an encoding" in cli("explain", path, "--encoding", "hex")[1]


def test_refuses_a_missing_file_and_a_folder(tmp_path):
    for path in (tmp_path / "absent.txt", tmp_path):
        with pytest.raises(UserError, match="Cannot read"):
            explain.main(Namespace(file=str(path), encoding=None))


def test_stops_reading_standard_input_at_the_limit(monkeypatch):
    stream = io.BytesIO(b"x" * 2 * explain.SIZE_LIMIT)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(stream))
    with pytest.raises(UserError, match="size limit"):
        explain.main(Namespace(file="-", encoding=None))
    assert stream.tell() == explain.SIZE_LIMIT + 1


def test_the_command_reads_standard_input_and_loads_no_torch():
    program = (
        "import sys, tdtutor.cli as c; c.main(['explain', '-']); print('torch' in sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", program],
        input=paste_of("last_batch"),
        capture_output=True,
        text=True,
    )
    assert "last_batch" in done.stdout and done.stdout.endswith("False\n")
