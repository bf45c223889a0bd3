"""A lead and three learners, each in a browser, go through a lesson and a drill."""

from contextlib import ExitStack

from support.lab import Lab, open_browser, serve
from support.room import DRILL_PROGRAM, RunningRoom, write_room_course
from support.small_course import SOLVED, STARTER

NAMES = ("one", "<i>two</i>", "学习者三")


def press(page, name):
    page.get_by_role("button", name=name).first.click()


def sees(page, selector, text):
    page.locator(selector).filter(has_text=text).first.wait_for()


def vote(lab, letter):
    lab.cell("predict(").get_by_role("button", name=letter, exact=True).click()


def test_a_lesson_and_a_drill(tmp_path):
    course = write_room_course(tmp_path / "course")
    with ExitStack() as stack:
        browser = stack.enter_context(open_browser())
        room = RunningRoom(tmp_path / "room", "--course", course)
        stack.callback(room.kill)
        labs = []
        for number, name in enumerate(NAMES):
            (laptop := tmp_path / f"laptop{number}").mkdir()
            joining = ("--name", name, "--join", room.join) if number else ()
            address, token = stack.enter_context(serve(laptop, "--course", str(course), *joining))
            labs.append(Lab(browser.new_page(viewport={"width": 1280, "height": 800})))
            labs[-1].page.goto(f"{address}/?token={token}")
        lead, screen = browser.new_page(), browser.new_page()
        for page, url in ((lead, room.lead), (screen, room.projector)):
            page.set_default_timeout(180_000)
            page.goto(url)

        for lab in labs:
            lab.wait_for("00_start_here.ipynb")
        first = labs[0].page
        press(first, "Join a room")
        sees(first, ".jp-Dialog", "never sent")
        first.get_by_label("Your name").fill(NAMES[0])
        first.get_by_label("The address").fill(room.join + "x")
        first.keyboard.press("Enter")
        sees(first, ".jp-Dialog", "letter by letter")
        first.get_by_label("The address").fill(room.join)
        first.keyboard.press("Enter")
        sees(lead, "#attendance", "3 here")

        lead.get_by_label("Hold its first answer").check()
        press(lead, "Offer lesson")
        sees(first, ".Toastify__toast", "The lead offers: 1. About first")
        first.locator(".Toastify__toast").get_by_role("button", name="Open").click()
        for lab in labs[1:]:
            press(lab.page, "Open the lead's offer")
        for lab in labs:
            lab.wait_for("first.ipynb")
            lab.start("notebook:run-all-cells")
        for lab, letter in zip(labs, "AAB", strict=True):
            vote(lab, letter)
            sees(lab.page, ".tdtutor-panel", f"Your vote is {letter}")
        sees(lead, "#advice", "33% are right. Let pairs argue")
        sees(screen, "#middle", "3 of 3 voted")
        press(lead, "Vote again")
        for lab in labs:
            sees(lab.page, ".tdtutor-panel", "Convince your neighbour")
            vote(lab, "B")
        sees(lead, "#advice", "100% are right")
        assert not first.locator(".tdtutor-answered").count()
        assert not screen.locator(".answer").count()
        press(lead, "Reveal")
        sees(screen, ".answer", "An error")
        for lab in labs:
            sees(lab.page, ".tdtutor-answered", "Yes, B")

        labs[0].rewrite_and_run("def double", SOLVED.format(id="first"))
        for lab in labs[1:]:
            for wrong in ("x + 3", "abs(2 * x)"):
                lab.rewrite_and_run(
                    "def double", STARTER.replace("x + 2", wrong).format(id="first")
                )
                lab.wait_for("first.ipynb")
        sees(lead, "#advice", "2 of 3 are stuck")
        sees(lead, "#stuck", "Keep the sign.")
        assert lead.locator("#stuck bdi").all_inner_texts() == list(NAMES[1:])
        press(labs[2].page, "Raise my hand")
        sees(lead, "#hands", NAMES[2])
        press(lead, "Helped")
        sees(labs[2].page, ".tdtutor-room", "Raise my hand")

        room.kill()
        lead.locator("#lost").wait_for()
        room.start()
        lead.locator("#lost").wait_for(state="hidden")

        press(lead, "Offer drill")
        for lab in labs:
            sees(lab.page, ".tdtutor-offer", "A drill")
            press(lab.page, "Open the lead's offer")
        labs[0].wait_for("practice/drill_001.ipynb")
        sees(lead, "#place", "3 working")
        sees(lead, "#place", f"Drill in {DRILL_PROGRAM}")
        # One runs it, since each kernel takes seconds to import torchrl.
        setup = labs[0].sources()[labs[0].index_of("tdtutor.drill(")]
        labs[0].rewrite_and_run("tdtutor.drill(", setup + "\ndrill.check(lambda seed: 1 / 0)" * 2)
        sees(lead, "#stuck", "it raises an error")
        sees(lead, "#advice", "drill: one.")
        sees(lead, "#notes", "The bug")
        sees(screen, "#middle", "1 stuck")
        assert not any(name in screen.inner_text("body") for name in NAMES[1:])
        program = (course / "drills" / f"{DRILL_PROGRAM}.py").read_text(encoding="utf-8")
        labs[0].rewrite_and_run("tdtutor.drill(", f"{program}\ndrill.check(main)")
        sees(screen, "#middle", "1 solved")
        press(first, "Leave")
        sees(lead, "#attendance", "1 left")
