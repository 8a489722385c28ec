"""Rewrites docs/page.png. It needs the `test` extra, and `chromium` on the path."""

import io
import shutil
import subprocess
import sys
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect, sync_playwright

DOCS = Path(__file__).parent


def main() -> None:
    command = [sys.executable, "-m", "plates", "watch", "asia.plate"]
    with (
        subprocess.Popen(command, cwd=DOCS.parent / "examples", stdout=subprocess.PIPE, text=True) as server,
        sync_playwright() as driver,
    ):
        try:
            browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 900, "height": 560}, device_scale_factor=0.8)
            page.goto(server.stdout.readline())
            page.click('[data-name="xray"] [title="yes"]')
            page.click('[data-name="smoke"] [title="no"]')
            page.click('.node[data-name="lung"]', position={"x": 20, "y": 10})
            page.click("text=What to test next")
            expect(page.locator("#side")).to_contain_text("bits")
            page.mouse.move(0, 0)
            picture = Image.open(io.BytesIO(page.screenshot(animations="disabled")))
        finally:
            server.terminate()
    picture.convert("RGB").quantize(128).save(DOCS / "page.png", optimize=True)


if __name__ == "__main__":
    main()
