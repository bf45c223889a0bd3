import torch
from support.lab import open_browser

from tdtutor import follow

LIT = """page => [...page.querySelectorAll('td')]
    .filter(cell => getComputedStyle(cell).opacity === '1').map(cell => cell.textContent)"""


def test_a_piece_lights_up_by_mouse_and_by_keyboard_with_no_script():
    html = follow(lambda x: x.cumsum(0), torch.tensor([1.0, 2, 3])).picture.html()
    with open_browser() as browser:
        page = browser.new_page(viewport={"width": 360, "height": 640})
        page.set_content(f"<style>td {{transition: none !important}}</style><p>{html}<p>{html}")
        first, second = page.locator(".tdtutor-elements").all()
        first.get_by_text("row 1").click()
        assert "<script" not in html and first.evaluate(LIT) == ["B2", "AB3", "ABC6"]
        page.keyboard.press("ArrowRight")
        assert first.evaluate(LIT) == ["C3", "ABC6"]
        assert len(second.evaluate(LIT)) == 6
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
