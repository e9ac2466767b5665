import http.client
import os
import re
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

BROWSER = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.fixture
def port(library):
    for number in range(26):
        shutil.copy(library.media / "sub" / "<b>é.png", library.media / f"<img src=x>{number}.png")
    library.film("v.avi", [(1, 3), (8, 10)])
    library.index()
    command = [sys.executable, "-c", "from visrec_torch.cli import app; app()", "serve", "--index", library.folder]
    with subprocess.Popen([*command, "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield int(re.search(r"127\.0\.0\.1:(\d+)", server.stdout.readline())[1])
        finally:
            server.terminate()


def test_only_indexed_files_are_served_and_only_to_this_machine(port, library):
    def status(path, host="localhost"):
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request("GET", path, headers={"Host": host})
        return connection.getresponse().status

    assert [status(path) for path in ("/", "/picture/1", "/picture/999", "/video/1", "/../store.py", "/docs")] == [
        200,
        200,
    ] + [404] * 4
    assert status("/picture/1", "photos.example") == 400
    (library.media / "<img src=x>0.png").write_text("private")
    assert status("/picture/1") == 410


@pytest.mark.skipif(BROWSER is None, reason="no Chromium on the path, or named by CHROMIUM")
def test_the_page(port, library):
    with sync_playwright() as playwright:
        page, asked = playwright.chromium.launch(executable_path=BROWSER).new_page(), []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(f"http://127.0.0.1:{port}/")
        cards = page.locator(".hit")
        expect(cards).to_have_count(24)
        page.click("#next")
        expect(cards).to_have_count(6)
        expect(page.locator("#next")).to_be_disabled()
        assert (page.locator("img, b").count(), page.get_by_text("<img src=x>").count() > 0) == (0, True)

        page.locator("#least").press("End")
        expect(page.locator("#page")).to_have_text("Page 1")
        assert 1 <= cards.count() <= 3
        page.reload()
        if not page.wait_for_selector(".hit") or not page.get_by_text("video, 0:01.0").count():
            page.click("#next")
        page.get_by_text("video, 0:01.0").click()
        expect(page.locator("#timeline button")).to_have_count(2)
        with page.expect_response(re.compile(r"size=1600&time=8")) as answer:
            page.locator("#timeline button").last.click()
        assert answer.value.headers["content-type"] == "image/jpeg"
        expect(page.locator("#time")).to_have_text("0:08.0 of 0:12.0")
        assert float(page.locator("#stage rect").get_attribute("y")) == pytest.approx(library.box[0, 1], abs=15)
        with page.expect_response(re.compile(r"clip/\d+\?time=8")):
            page.click("#play")
        expect(page.locator("video")).to_have_js_property("videoWidth", 176)
        assert all(url.startswith((f"http://127.0.0.1:{port}/", "data:")) for url in asked)
