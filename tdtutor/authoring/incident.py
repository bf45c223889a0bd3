"""An incident's two scripts, rewritten as the code of a lesson and of its exercise."""

import ast
import re
from pathlib import Path

from tdtutor.authoring.scripts import Statement, bound_names, joined, read_script, shifted, split
from tdtutor.authoring.trials import LAST_VALUE, try_scripts
from tdtutor.authoring.unwritten import TODO
from tdtutor.errors import UserError

MOST_RESULTS = 3
_SEEDS = {"random": "random.seed", "numpy": "numpy.random.seed", "torch": "torch.manual_seed"}

_PRINTED_BY = """\
def {printed_by}(version):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        {run}(version)
    return printed.getvalue().splitlines()"""

# The learner sees what their version printed, even if it then fails.
_ECHOED_BY = """\
def {printed_by}(version):
    printed = io.StringIO()
    try:
        with contextlib.redirect_stdout(printed):
            {run}(version)
    finally:
        print(printed.getvalue(), end="")
    return printed.getvalue().splitlines()


def {same_lines}(actual, expected):
    # The learner may print more, while they debug.
    unread = iter(actual)
    for line in expected:
        if line not in unread:
            others = [each for each in actual if each not in expected] or actual
            nearest = difflib.get_close_matches(line, others, n=1, cutoff=0) or ["(nothing)"]
            problem = "out of order, or too seldom" if line in actual else "wrong"
            raise checking.WrongAnswer(
                f"A printed line is {{problem}}.\\nyours:    {{nearest[0]}}\\nexpected: {{line}}"
            )"""

_LOSSES_OF = """\
def {losses_of}(version):
    with unittest.mock.patch("torch.autograd.backward", wraps=torch.autograd.backward) as backward:
        {run}(version)
    return [call.args[0].tolist() for call in backward.call_args_list]"""

_EXERCISE = """\
{imports}

from tdtutor import checking

HINTS = [
    "{hint}",
    "{todo} add a hint that nearly gives the answer.",
]

DEBRIEF = "{todo} say in a line or two why the bug was easy to miss."

# A finding would give the fix away.
DIAGNOSE = False


{definitions}


def check(answer):
    for seed in {seeds}:
        {seed_all}(seed)
        # What the solution prints or warns of is not the learner's output.
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            with warnings.catch_warnings(action="ignore"):
                expected = {observe}(SOLUTION)
        with checking.case(f"the program with seed {{seed}}"):
            {seed_all}(seed)
            actual = {observe}(answer)
            {comparison}


SOLUTION = {mine}

# Add each tempting wrong fix. `tdtutor author check` proves that it is refused.
WRONG = [{old}]
"""


class Incident:
    """Runs both scripts when it is made, and refuses a pair that cannot make a lesson.

    A *version* is the one definition that differs between the scripts or, if there is no such
    one, the whole program as a function. `run(version)` runs the program with it.
    """

    def __init__(self, buggy: Path, fixed: Path) -> None:
        self.buggy, self.fixed = read_script(buggy), read_script(fixed)
        self.trials = try_scripts(self.buggy, self.fixed)
        self.pair = split(self.buggy, self.fixed)
        rests = (self.pair.buggy_rest, self.pair.fixed_rest)
        if len({tuple(each.code for each in rest) for rest in rests}) == 1:
            raise UserError(
                "The scripts differ only in their imports. Move those into a function, so that "
                "both versions fit in one notebook."
            )
        if all(each.is_import for each in self.buggy.statements):
            raise UserError(f"{buggy} holds only imports. Give a script that shows the failure.")
        self.is_silent = not self.trials.buggy.error
        self._results = [] if self.is_silent else self._chosen_results()
        self.run, self.seed_all = self.free_name("run"), self.free_name("seed_all")
        self.printed_by = self.free_name("printed_by")
        if self.pair.unit:
            self.old = bound_names(self.pair.unit[0].node)[0]
            prefixes = ("Fixed", "My") if self.old[0].isupper() else ("fixed_", "my_")
            self.new, self.mine = (self.free_name(prefix + self.old) for prefix in prefixes)
        else:
            self.old, self.new, self.mine = map(self.free_name, ("buggy", "fixed", "my_program"))

    @property
    def evidence(self) -> str:
        """What the exercise's check compares with the fixed program's, or "" if nothing."""
        if self.is_silent:
            return "printed lines"
        if self.trials.has_losses and self._results != [LAST_VALUE]:
            return "losses"
        return "result" if self._results else "printed lines" * bool(self.trials.fixed.printed)

    def mentions(self, pattern: str) -> bool:
        return any(re.search(pattern, script.source) for script in (self.buggy, self.fixed))

    def free_name(self, name: str) -> str:
        while self.mentions(rf"\b{name}\b"):
            name += "_"
        return name

    def imports(self, *modules: str) -> str:
        lines = {f"import {name}" for name in (*modules, *self._seeded_libraries())}
        lines |= {each.code for each in self.pair.imports}
        order = sorted(lines, key=lambda line: (line.startswith("from"), line))
        return "\n".join(sorted(order, key=lambda line: "__future__" not in line))

    def seeder(self) -> str:
        calls = [f"    {_SEEDS[name]}(number)" for name in self._seeded_libraries()]
        return "\n".join([f"def {self.seed_all}(number):", *calls])

    def version(self, name: str, is_fixed: bool) -> str:
        if self.pair.unit:
            return self.pair.unit[is_fixed].renamed(name)
        rest = self.pair.fixed_rest if is_fixed else self.pair.buggy_rest
        return self._function(f"{name}()", rest)

    def driver(self) -> str:
        if not self.pair.unit:
            return f"def {self.run}(program):\n    return program()"
        rest = [each for each in self.pair.buggy_rest if each is not self.pair.unit[0]]
        return self._function(f"{self.run}({self.old})", rest)

    def print_catcher(self) -> str:
        return _PRINTED_BY.format(printed_by=self.printed_by, run=self.run)

    def exercise_file(self) -> str:
        modules = ["contextlib", "io", "warnings"]
        observe, observer, comparison = self.run, "", "checking.same(actual, expected)"
        if self.evidence == "printed lines":
            modules.append("difflib")
            observe, same_lines = self.printed_by, self.free_name("same_lines")
            observer = _ECHOED_BY.format(printed_by=observe, run=self.run, same_lines=same_lines)
            comparison = f"{same_lines}(actual, expected)"
        elif self.evidence == "losses":
            modules.append("unittest.mock")
            observe = self.free_name("losses_of")
            observer = _LOSSES_OF.format(losses_of=observe, run=self.run)
            comparison = 'checking.same(actual, expected, "losses")'
        versions = [self.version(self.mine, is_fixed=True), self.version(self.old, is_fixed=False)]
        definitions = [joined(self.pair.shared), *versions, self.driver(), self.seeder(), observer]
        return _EXERCISE.format(
            imports=self.imports(*modules),
            hint="Work one small case by hand, and print the same steps from the code."
            if self.is_silent
            else "Print the values that reach the failing line, and follow the odd one back.",
            todo=TODO,
            definitions="\n\n\n".join(filter(None, definitions)),
            # A script that seeds itself does the same under any seed of ours.
            seeds=[0] if self.mentions(r"manual_seed\(") else [0, 1, 2],
            seed_all=self.seed_all,
            observe=observe,
            comparison=comparison,
            mine=self.mine,
            old=self.old,
        )

    def _seeded_libraries(self) -> list[str]:
        return [n for n in _SEEDS if n == "torch" or self.mentions(rf"(?:import|from) {n}\b")]

    def _chosen_results(self) -> list[str]:
        """What the program ends with. Earlier variables may differ under another sound repair."""
        old, new = self.pair.buggy_rest, self.pair.fixed_rest
        ends_in_a_value = all(rest and isinstance(rest[-1].node, ast.Expr) for rest in (old, new))
        if ends_in_a_value and LAST_VALUE in self.trials.results:
            return [LAST_VALUE]
        usable = {name for each in old for name in bound_names(each.node)} - {LAST_VALUE}
        usable &= {name for name in self.trials.results if not name.isupper()}
        for statement in reversed(new):
            if names := [name for name in bound_names(statement.node) if name in usable]:
                return list(dict.fromkeys(names))[-MOST_RESULTS:]
        return []

    def _function(self, signature: str, statements: list[Statement]) -> str:
        nodes = [node for each in statements for node in ast.walk(each.node)]
        declared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
        lines = [f"global {', '.join(sorted(declared))}"] * bool(declared)
        if self._results == [LAST_VALUE]:
            lines.append(joined([*statements[:-1], statements[-1].led_by("return")], gap=1))
        else:
            entries = ", ".join(f'"{name}": {name}' for name in self._results)
            lines.append(joined(statements, gap=1) or "pass")
            lines += [f"return {{{entries}}}"] * bool(entries)
        return f"def {signature}:\n" + shifted("\n".join(lines), add="    ")
