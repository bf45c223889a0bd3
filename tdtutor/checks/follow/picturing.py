"""Choose what a picture shows of a capture: which lines, passes and helpers, at what size."""

import ast
from collections.abc import Container, Iterable, Iterator

from tdtutor.adapters.syntax import called_name
from tdtutor.checks.follow.capture import Block, Capture, Loop, Repeats, Run
from tdtutor.checks.follow.grids import Cutter, Room
from tdtutor.checks.follow.snapshots import Shot
from tdtutor.checks.follow.statements import text_of
from tdtutor.records import Elements, Grid, Step
from tdtutor.render.elements import elements_html
from tdtutor.render.markup import clip
from tdtutor.render.plain import count, noun_for
from tdtutor.trace.elements import labels as ch
from tdtutor.trace.elements.events import Event, Kind
from tdtutor.trace.elements.follower import Leak

MOST_BYTES = 80_000
# Each is tried in turn: the room for one grid, and how many lines that flag nothing are drawn.
_SIZES = (
    (Room(3, 8, 12), 60),
    (Room(2, 4, 8), 40),
    (Room(2, 3, 6), 20),
    (Room(1, 3, 4), 6),
    (Room(1, 2, 2), 0),
)
_MOST_FLAGS = 4
_BLANKS = ("zeros", "zeros_like", "new_zeros", "empty", "empty_like", "new_empty")


def picture_of(
    capture: Capture, flags_leaks: bool = True, but_not: Container[tuple[Kind, str]] = ()
) -> Elements | None:
    """`but_not` has the kinds and operations of leaks that are meant."""
    leaks = list(capture.follower.leaks.values()) if flags_leaks else []
    leaks = [e for e in leaks if not (e.event.kind is Kind.CENTRED and e.batch.has_deviation)]
    leaks = [e for e in leaks if (e.event.kind, e.event.operation) not in but_not]
    for room, lines in _SIZES:
        cutter = Cutter(room, leaks, capture.follower.flow.events)
        steps = _Chooser(capture, leaks[:_MOST_FLAGS], cutter, lines).steps()
        if not any(step.grids or step.inner for step in steps):
            return None
        picture = Elements(tuple(steps), tuple(sorted(cutter.names.items())), cutter.noun)
        if len(elements_html(picture).encode()) <= MOST_BYTES:
            break
    return picture


class _Chooser:
    def __init__(self, capture: Capture, leaks: list[Leak], cutter: Cutter, lines: int) -> None:
        self._capture, self._cutter, self._lines = capture, cutter, lines
        self._flags: dict[Event, str] = {}
        runs = list(_runs_in(capture.top))
        for leak in leaks:
            event, words = leak.event, _flag(leak)
            first = event.pool if event.kind is Kind.RETURNED and event.pool else event
            is_kept = any(first in run.events for run in runs)
            self._flags.setdefault(first if is_kept else event, words)
        self._used = {
            batch for run in runs if not run.marked for s in run.shots for batch in s.batches
        }
        self._latest: list[Grid] = []
        self._drawn: set[object] = set()

    def steps(self) -> list[Step]:
        top = self._capture.top
        steps = self._marks(top, "")
        blocks = top.calls.blocks
        if len(blocks) == 1:
            is_driver = blocks[0].has_focus and id(blocks[0].code) not in self._capture.focus
            steps += self._block(blocks[0], "", is_driver and self._capture.has_driver)
        else:
            steps += self._calls(top.calls, is_driver=False)
        if top.shots and not (blocks and steps and steps[-1].text.startswith("return")):
            steps += self._shown(
                "result", top.shots, self._flag_of(top.events), is_repeatable=False
            )
        elif steps and (flag := self._flag_of(top.events)):
            steps[-1] = steps[-1]._replace(flag=steps[-1].flag or flag)
        return _with_omissions_joined(_without_repeated_operands(steps))

    def _flag_of(self, events: Iterable[Event]) -> str:
        return next((self._flags[event] for event in events if event in self._flags), "")

    def _matters(self, block: Block) -> bool:
        runs = (run for item in block.items for run in _runs_in(item))
        return any(run.error or self._flag_of(run.events) for run in runs)

    def _block(self, block: Block, filename: str, is_driver: bool) -> list[Step]:
        steps = []
        if block.code:
            filename = block.code.co_filename
            name = block.code.co_name.strip("<>")
            fresh = self._fresh([e for e in block.given if e.batches or not self._drawn])
            steps += self._shown("", fresh, title=f"`{name}` is given" * bool(self._drawn))
        for item in block.items:
            if isinstance(item, Loop):
                steps += self._loop(item, filename, is_driver)
            else:
                made = self._run(item, filename, is_driver)
                if item.marked and made:  # It shows, in colour, what was made for it.
                    steps = [step for step in steps if not _is_shown_by(step, made[-1])]
                steps += made
        return _with_omissions_joined(_without_repeats(steps))

    def _loop(self, loop: Loop, filename: str, is_driver: bool) -> list[Step]:
        blocks, total = loop.passes.blocks, loop.passes.total
        last = blocks[-1].items
        if (
            len(last) == 1
            and isinstance(last[0], Run)
            and not last[0].error
            and last[0].node is loop.node
        ):
            blocks, total = blocks[:-1], total - 1  # The header ran once more, to find the end.
        header, steps = clip(text_of(loop.node, filename), 80), []
        chosen = self._among(blocks)
        for block in chosen:
            if inner := self._block(block, filename, is_driver):
                is_open = self._matters(block) or (
                    block is chosen[-1] and not any(map(self._matters, chosen))
                )
                title = f"pass {block.number:,} of {total:,}"
                steps.append(Step(header, (), "", title, tuple(inner), is_open))
        if not self._capture.has_driver or not steps:
            return steps
        # In a toggle a loop takes one line, so that the result stays in view and in place.
        passes = tuple(step._replace(text="") for step in steps)
        flagged = _first_flagged(passes) or Step("")
        title = f"{total:,} pass{'es' * (total != 1)}"
        return [Step(header, (), flagged.flag, title, passes, flagged.is_error, flagged.is_error)]

    def _among(self, blocks: list[Block]) -> list[Block]:
        """The first, the first that shows the fault, and the last."""
        faulty = next(filter(self._matters, blocks), None)
        return [each for each in blocks if each in (blocks[0], faulty, blocks[-1])]

    def _run(self, run: Run, filename: str, is_driver: bool) -> list[Step]:
        text = clip(text_of(run.node, filename), 160) if run.node else ""
        flag = self._flag_of(run.events)
        calls_focus = any(block.has_focus for block in run.calls.blocks)
        steps = self._marks(run, "" if "mark(" in text else text)
        steps += self._calls(run.calls, is_driver)
        if run.error:
            grids = self._grids(run.shots)
            return [*steps, Step(text, tuple(grids), f"raises {run.error}", is_error=True)]
        if is_driver and not (calls_focus or (flag and not isinstance(run.node, ast.Assert))):
            return steps
        for events, site, operation, shots in run.midway:
            if early := self._flag_of(events):
                grids = self._grids(shots)
                if [e.shape for e in grids[:1]] != [e.shape for e in self._grids(run.shots)[:1]]:
                    part = site.syntax if isinstance(site.syntax, ast.expr) else None
                    is_direct = events[0].node is None or events[0].node.is_direct
                    title = "part of the next line" if is_direct else f"its `{operation}`"
                    part_text = clip(text_of(part or run.node, site.filename), 160)
                    steps.append(Step(part_text, tuple(grids), early, title))
                    flag = ""
                break
        is_blank = called_name(getattr(run.node, "value", None)) in _BLANKS
        if (
            is_blank
            and isinstance(run.node, ast.Assign)
            and self._capture.has_driver
            and self._used
        ):
            return steps
        if called_name(getattr(run.node, "value", None)) == "mark" and not flag:
            return steps
        shots = self._fresh(run.shots) if run.marked else run.shots
        # Of a TensorDict that passes from line to line, only what is new.
        if len(shots) > 2 and 0 < len(fresh := self._fresh(shots)) < len(shots):
            shots = [*fresh, Shot(f"and {len(shots) - len(fresh)} as above", ())]
        return steps + self._shown(text, shots, flag, is_repeatable=not is_driver)

    def _marks(self, run: Run, text: str) -> list[Step]:
        """A batch that a loader made and nothing used is left out."""
        used = [m for m in run.marked if any(shot.batches & self._used for shot in m)]
        is_drawn_on = not text or not self._used
        marks = run.marked if is_drawn_on else used
        steps = (self._shown(text * (not at), shots) for at, shots in enumerate(marks))
        return [step for each in steps for step in each]

    def _fresh(self, shots: list[Shot]) -> list[Shot]:
        return [each for each in shots if not self._drawn.issuperset(_cells(self._grids([each])))]

    def _calls(self, calls: Repeats, is_driver: bool) -> list[Step]:
        steps: list[Step] = []
        codes = {id(block.code): block.code for block in calls.blocks}
        alike = ([each for each in calls.blocks if each.code is code] for code in codes.values())
        chosen = [each for blocks in alike for each in self._among(blocks)]
        chosen.sort(key=lambda each: each.number)
        focused = [each for each in chosen if each.has_focus]
        # A driver tries the batch and then its pieces. A check ends with the call that failed.
        usual = focused[:1] if self._capture.has_driver else focused[-1:]
        usual = [each for each in focused if self._matters(each)][:1] or usual
        if is_driver:
            chosen = [each for each in chosen if each in usual or not each.has_focus]
        for block in chosen:
            matters = self._matters(block)
            is_marking = any(run.marked for item in block.items for run in _runs_in(item))
            if is_driver and not (block.has_focus or matters or is_marking):
                continue
            inner = self._block(block, "", is_driver and not block.has_focus)
            is_repeated = sum(each.code is block.code for each in chosen) > 1
            if (is_driver or block.has_focus or is_marking) and not is_repeated:
                steps += inner
            elif inner and block.code:
                title = f"inside `{block.code.co_name.strip('<>')}`"
                title += f", call {block.number:,} of {calls.total:,}" * is_repeated
                is_open = matters or block in usual
                steps.append(Step("", title=title, inner=tuple(inner), is_open=is_open))
        return steps

    def _grids(self, shots: list[Shot]) -> list[Grid]:
        return [grid for shot in shots[:16] for grid in self._cutter.grids(shot)]

    def _shown(
        self,
        text: str,
        shots: list[Shot],
        flag: str = "",
        title: str = "",
        is_repeatable: bool = True,
    ) -> list[Step]:
        if not shots and not flag:
            return []
        self._lines -= 1
        if self._lines < 0 and not flag:
            return [_LEFT_OUT]
        grids = self._grids(shots)
        if not (is_repeatable or flag) and _cells(grids) == _cells(self._latest):
            return []
        self._latest = grids
        self._drawn.update(_cells(grids))
        if len(grids) == 1 and text.startswith(f"{grids[0].name} "):
            grids = [grids[0]._replace(name="")]
        return [Step(text, tuple(grids), flag, title)]


_LEFT_OUT = Step("", title="left out")


def _with_omissions_joined(steps: list[Step]) -> list[Step]:
    left = sum(step is _LEFT_OUT for step in steps)
    kept = [step for step in steps if step is not _LEFT_OUT]
    return kept + [Step("", title=f"{count(left, 'line')} left out")] * bool(left)


def _first_flagged(steps: Iterable[Step]) -> Step | None:
    found = (step if step.flag else _first_flagged(step.inner) for step in steps)
    return next(filter(None, found), None)


def _without_repeats(steps: list[Step]) -> list[Step]:
    """`return x` just after `x = ...` needs no second grid."""
    kept, before = [], None
    for step in steps:
        drawn = [(grid.shape, grid.rows) for grid in step.grids]
        is_repeat = drawn and drawn == before and step.text.startswith("return")
        kept.append(
            step._replace(grids=(), title="as above") if is_repeat and not step.flag else step
        )
        before = drawn
    return kept


def _without_repeated_operands(steps: list[Step]) -> list[Step]:
    """Inputs that the next line fails on are drawn there, which keeps that line in view."""
    if len(steps) < 2 or steps[-2].text or steps[-2].inner or not steps[-1].is_error:
        return steps
    others = tuple(grid for grid in steps[-2].grids if grid.rows not in _cells(steps[-1].grids))
    return [*steps[:-2], *[steps[-2]._replace(grids=others)] * bool(others), steps[-1]]


def _is_shown_by(step: Step, later: Step) -> bool:
    def texts(grid: Grid) -> list[list[str]]:
        return [[cell.text for cell in row] for row in grid.rows]

    is_plain = not any(cell.pieces for grid in step.grids for row in grid.rows for cell in row)
    again = list(map(texts, later.grids))
    return bool(step.grids) and is_plain and all(texts(grid) in again for grid in step.grids)


def _cells(grids: Iterable[Grid]) -> list[object]:
    return [grid.rows for grid in grids]


def _runs_in(item: Run | Loop) -> Iterator[Run]:
    if isinstance(item, Run):
        yield item
    for block in (item.calls if isinstance(item, Run) else item.passes).blocks:
        for inner in block.items:
            yield from _runs_in(inner)


def _flag(leak: Leak) -> str:
    pieces, kind = leak.batch.pieces, leak.event.kind
    is_by_row = pieces.ends is None or ch.mixes_rows(leak.example)
    noun = pieces.noun if is_by_row else pieces.episode_noun
    if kind in (Kind.PADDING, Kind.PADDED_ROW):
        return "padding gets in here"
    if kind is Kind.FUTURE:
        return "a later step is read here"
    if kind is Kind.TARGET:
        return "the target was an input"
    if kind is Kind.MISPLACED:
        return f"{noun_for(2, noun)} are out of place"
    return f"{noun_for(2, noun)} meet here"
