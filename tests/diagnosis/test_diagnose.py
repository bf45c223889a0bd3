"""What `diagnose` promises, whichever rule speaks."""

import gc
import random
import subprocess
import sys
import warnings
import weakref
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from diagnosis.programs.common import error_of
from IPython.core.interactiveshell import InteractiveShell
from tensordict import TensorDict, lazy_stack
from torch.overrides import TorchFunctionMode
from torch.utils.data import DataLoader

from tdtutor import diagnose, show, watch
from tdtutor.diagnosis import engine, rules
from tdtutor.diagnosis.explanations import LONGEST
from tdtutor.trace.frames import is_user_code, user_line


def uneven_stack(key="depth"):
    steps = [TensorDict({("scan", key): torch.zeros(size)}) for size in (2, 2, 3, 2)]
    torch.stack(steps)


def test_a_finding_gives_key_entry_values_line_and_picture():
    findings = diagnose(error_of(uneven_stack))
    (found,) = findings.findings
    assert (found.key, found.entry) == (("scan", "depth"), 2)
    assert (found.expected, found.actual) == ("[2]", "[3]")
    assert (found.line.function, found.line.text) == ("uneven_stack", "torch.stack(steps)")
    assert found.picture.total == 4
    assert found.cause in repr(findings)


@pytest.mark.parametrize("odd", [torch.zeros(3), torch.zeros(2, device="meta"), None])
def test_a_long_list_gets_the_first_finding_that_a_short_one_gets(odd):
    def first_finding(count):
        steps = [TensorDict(a=torch.zeros(2), scan={"depth": torch.zeros(2)}) for _ in range(count)]
        steps[3] = steps[3].exclude(("scan", "depth"))
        if odd is not None:
            steps[3]["scan", "depth"] = odd
        found = diagnose(error_of(lambda: torch.stack(steps))).findings[0]
        assert found.picture.total == count
        return found.key, found.entry, found.cause, found.fix

    assert first_finding(300) == first_finding(5)
    assert first_finding(300)[:2] == (("scan", "depth"), 3)


def test_no_argument_means_the_error_being_handled_or_the_last(monkeypatch):
    monkeypatch.delattr(sys, "last_exc", raising=False)
    monkeypatch.delattr(sys, "last_value", raising=False)
    assert "no error has been raised" in repr(diagnose())
    try:
        uneven_stack()
    except RuntimeError:
        assert diagnose().findings[0].entry == 2
    monkeypatch.setattr(sys, "last_value", error_of(uneven_stack), raising=False)
    assert diagnose().findings[0].entry == 2


@pytest.mark.parametrize("value", ["a traceback", RuntimeError, torch.zeros(2)])
def test_what_is_no_exception_is_refused_in_words(value):
    assert "takes an exception" in repr(diagnose(value))


def test_chained_and_grouped_errors_are_followed():
    def reworded():
        try:
            uneven_stack()
        except RuntimeError as error:
            raise ValueError("training failed") from error

    assert diagnose(error_of(reworded)).findings[0].entry == 2
    assert diagnose(ExceptionGroup("both", [OSError(), error_of(uneven_stack)])).findings


def test_odd_errors_raise_nothing():
    looped = RuntimeError()
    looped.__cause__ = looped
    assert diagnose(looped).findings == []
    assert diagnose(error_of(lambda: (again := lambda: again())())).findings == []


def test_a_broken_rule_is_shown_and_logged_and_the_rest_still_answer(monkeypatch, no_rule_breaks):
    sound = engine.all_rules()
    broken = replace(sound[0], id="test/broken", at=lambda scene: [misspelt])  # noqa: F821
    monkeypatch.setattr(engine, "all_rules", lambda: (broken, *sound))
    result = diagnose(error_of(uneven_stack))
    assert result.findings[0].rule == "rollout/unlike-steps"
    assert result.errors == ["test/broken: NameError: name 'misspelt' is not defined"]
    assert result.errors[0] in repr(result)
    assert "Traceback" in no_rule_breaks.pop()


def test_a_temporary_is_gone_unless_the_run_was_watched():
    def program():
        first, second, states = torch.nn.Linear(4, 3), torch.nn.Linear(4, 2), torch.rand(8, 4)
        first(states) + second(states)

    bare = diagnose(error_of(program))
    assert "are gone" in bare.findings[0].cause
    assert "watch()" in bare.notes[0]
    with watch():
        error = error_of(program)
    watched = diagnose(error)
    assert "`first(states)` has shape [8, 3] and `second(states)` has [8, 2]" in repr(watched)
    assert watched.notes == []


def test_the_note_on_watch_comes_only_where_it_would_help():
    assert diagnose(error_of(int, "x")).notes == []
    nan = torch.tensor([float("nan")])
    refusal = error_of(lambda: torch.distributions.Normal(nan, 1.0, validate_args=True))
    assert "watch(values=True)" in diagnose(refusal).notes[0]


def test_a_long_key_stays_within_the_limit():
    (found,) = diagnose(error_of(uneven_stack, "k" * 2_000)).findings
    assert len(f"{found.cause} {found.fix}") <= LONGEST


def test_no_user_code_runs():
    calls = []

    def spy(name, result=None):
        return lambda *_, **__: calls.append(name) or result

    class Spy:
        __getattr__, __repr__, __eq__ = spy("getattr"), spy("repr", ""), spy("eq")
        __len__, __bool__, __hash__ = spy("len", 2), spy("bool", True), spy("hash", 0)
        __class__ = property(spy("class", object))
        tensor = property(spy("property", torch.zeros(3)))

    class Samples(dict):
        def __getitem__(self, key):
            calls.append("getitem")
            return {"x": torch.zeros(key + 1)}

        __len__, items = spy("len", 2), spy("items")

    class Watched(TensorDict):
        def items(self, *arguments, **options):
            calls.append("items")
            return super().items(*arguments, **options)

    class Mode(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            calls.append("mode")
            return function(*arguments, **(options or {}))

    def collating(bystander, samples):
        list(DataLoader(samples, batch_size=2))

    def adding(holder, samples):
        return torch.zeros(2) + holder.tensor + samples[1]["x"]

    def casting(bystander, samples):
        layer = torch.nn.Linear(2, 2)
        layer.register_forward_pre_hook(spy("hook"))
        layer(torch.zeros(2).double())

    def stacking(bystander, samples):
        torch.stack([Watched(x=torch.zeros(size)) for size in (1, 2)])

    errors = [error_of(each, Spy(), Samples()) for each in (collating, adding, casting, stacking)]
    calls.clear()
    with Mode():
        assert all(diagnose(error).findings for error in errors)
    assert calls == []


def test_data_random_state_and_the_error_are_left_alone():
    visits, weights = torch.ones(3, dtype=torch.int64), torch.ones(3, dtype=torch.int64)
    errors = [
        error_of(lambda: visits.add_(torch.rand(3))),
        error_of(lambda: torch.multinomial(weights, 4)),
    ]

    def state():
        drawn = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
        return drawn, visits.tolist(), [(e.args, e.__traceback__, e.__cause__) for e in errors]

    before = state()
    assert all(diagnose(error).findings for error in errors)
    assert state() == before


def test_tensor_subclasses_and_autograd_are_left_alone():
    calls = []

    class Logged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, arguments=(), options=None):
            calls.append(function)
            return super().__torch_function__(function, types, arguments, options)

    logged, weights = torch.zeros(2).as_subclass(Logged), torch.ones(2, requires_grad=True)
    hidden = weights * -2
    weights.register_hook(calls.append)
    errors = [
        error_of(lambda: logged + torch.zeros(3)),
        error_of(lambda: torch.stack([logged, torch.zeros(3)])),
        error_of(lambda: (hidden * weights).exp() @ torch.zeros(2).double()),
    ]
    in_place = error_of(lambda: torch.nn.functional.relu(hidden, True) + torch.zeros(3))
    calls.clear()
    version = hidden._version
    with torch.autograd.graph.saved_tensors_hooks(calls.append, calls.append):
        assert all(diagnose(error).findings for error in errors)
        diagnose(in_place)
    assert (calls, weights.grad, hidden._version) == ([], None, version)
    assert torch.is_grad_enabled()


def test_no_warning_escapes():
    def program():
        nothing = np.zeros(0)
        return torch.zeros(2) + torch.zeros(3) * nothing.mean()

    with warnings.catch_warnings(action="ignore"):
        error = error_of(program)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert diagnose(error).findings
    assert caught == []


@pytest.mark.parametrize("failing", [torch.stack, lambda pair: pair[0] @ pair[1]])
def test_no_frame_is_kept_alive(failing):
    references = []

    def program():
        pair = [torch.zeros(2), torch.zeros(3)]
        references.append(weakref.ref(pair[0]))
        failing(pair)

    gc.disable()
    try:
        result = diagnose(error_of(program))
        assert result.findings
        assert references[0]() is None
    finally:
        gc.enable()


def test_a_running_frame_can_still_free_its_tensors():
    tensor = torch.ones(3)
    reference = weakref.ref(tensor)
    try:
        tensor + torch.ones(4)
    except RuntimeError:
        assert diagnose().findings
    del tensor
    assert reference() is None or sys.gettrace()  # a debugger needs its snapshot of the variables


def test_the_properties_of_a_subclass_do_not_run():
    calls = []

    class Rows(torch.Tensor):
        shape = dtype = is_nested = property(calls.append)

    class Table(TensorDict):
        batch_size = property(lambda self: calls.append(self) or self._batch_size)

    class Limits(gym.spaces.Box):
        shape = property(lambda self: calls.append(self) or self._shape)

    class Dial(gym.Env):
        def __init__(self, size):
            self.observation_space, self.action_space = Limits(0, 1, (size,)), Limits(0, 1, (1,))

    tensors = [torch.ones(size).as_subclass(Rows) for size in (2, 3)]
    tables = [Table({"a": torch.ones(size)}, []) for size in (2, 3)]
    errors = [error_of(lambda: torch.stack(tensors)), error_of(lambda: torch.stack(tables))]
    errors.append(error_of(lambda: gym.vector.SyncVectorEnv([lambda: Dial(2), lambda: Dial(3)])))
    calls.clear()
    assert all(diagnose(error).findings[0].entry == 1 for error in errors)
    assert all("odd" in repr(show(each)) for each in (tensors, tables))
    assert calls == []


def test_code_with_no_source_is_diagnosed_from_the_library_frames():
    steps = [TensorDict(depth=torch.zeros(size)) for size in (2, 3, 2)]
    scope = {"torch": torch, "steps": steps}
    (found,) = diagnose(error_of(exec, "torch.stack(steps)", scope)).findings
    assert (found.key, found.entry, found.line.text) == ("depth", 1, "")
    assert diagnose(error_of(exec, "torch.zeros(2) + torch.zeros(3)", scope)).findings == []
    stale = error_of(exec, "from torchrl.data import CompositeSpec", {})
    assert "`Composite`" in diagnose(stale).findings[0].fix


def test_a_notebook_cell_is_diagnosed():
    shell = InteractiveShell.instance()
    try:
        shell.run_cell("import torch\ndef pick(p, a, batch_size=8):\n  p[range(batch_size), a]")
        result = shell.run_cell("for p in torch.rand(12, 2).split(8):\n  pick(p, p[:, 0].long())")
    finally:
        InteractiveShell.clear_instance()
    (found,) = diagnose(result.error_in_exec).findings
    assert (found.lesson, found.line.file, found.line.number) == ("last_batch", "", 3)


def test_user_code_is_told_from_libraries():
    assert is_user_code(__file__)
    assert not any(is_user_code(module.__file__) for module in (torch, random, rules))
    assert user_line(error_of(uneven_stack)).text == "torch.stack(steps)"
    assert user_line(RuntimeError()) is None


def test_torch_is_never_imported_for_a_diagnosis():
    program = (
        "import sys, numpy, tdtutor\n"
        "try: numpy.stack([numpy.zeros(2), numpy.zeros(3)])\n"
        "except ValueError: print(tdtutor.diagnose().findings[0].entry, 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1 False\n"


def test_a_storages_picture_marks_the_leaf_that_does_not_fit():
    from torchrl.data import LazyTensorStorage, ReplayBuffer

    buffer = ReplayBuffer(storage=LazyTensorStorage(9))
    buffer.add(TensorDict(fits=torch.zeros(4), grows=torch.zeros(2)))
    with pytest.raises(RuntimeError) as caught:
        buffer.add(TensorDict(fits=torch.zeros(4), grows=torch.zeros(3)))
    text = repr(diagnose(caught.value))
    assert [line.split()[0] for line in text.splitlines() if "◀ odd" in line] == ["grows"]


def test_the_picture_calls_a_lazy_stacks_members_what_the_cause_does():
    stack = lazy_stack([TensorDict(hits=torch.zeros(n)) for n in (2, 2, 3)])
    with pytest.raises(RuntimeError) as caught:
        stack["hits"]
    cause, picture = repr(diagnose(caught.value)).split("Lesson:")
    assert "in member 2" in cause
    assert "in member 2" in picture
    assert "members 0-1" in picture
    assert "entr" not in picture


def test_a_variable_that_a_later_cell_assigns_is_not_read():
    shell = InteractiveShell.instance()
    try:
        cells = ["import torch\na, b = torch.rand(4), torch.rand(3)", "a + b"]
        *_, result = (shell.run_cell(cell, store_history=True) for cell in cells)
        assert "`a` has shape [4]" in diagnose(result.error_in_exec).findings[0].cause
        shell.run_cell("a = torch.rand(7)", store_history=True)
        cause = diagnose(result.error_in_exec).findings[0].cause
    finally:
        InteractiveShell.clear_instance()
    assert "4 vs 3" in cause and "[7]" not in cause


def test_a_variable_that_changed_after_the_error_was_caught_is_not_read():
    a, b = torch.rand(4), torch.rand(3)
    try:
        a + b
    except RuntimeError as error:
        caught = error
    assert "`a` has shape [4]" in diagnose(caught).findings[0].cause
    a.resize_(7)
    cause = diagnose(caught).findings[0].cause
    assert "4 vs 3" in cause and "[7]" not in cause


def test_a_call_in_a_hot_loop_is_still_found():
    with pytest.raises(RuntimeError) as raised:
        for step in range(50):
            rows = [torch.zeros(2), torch.zeros(2), torch.zeros(2 + step // 49)]
            torch.stack(rows)
    assert diagnose(raised.value).findings[0].key == "rows"
