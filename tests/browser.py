"""Opens a report in headless Chromium, and holds it to what every page must be."""

import atexit
import contextlib
import functools
import shutil

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import sync_playwright

WCAG = {"runOnly": ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa"], "resultTypes": ["violations"]}
WIDE, NARROW = 1280, 360


@functools.cache
def _chromium():
    """One browser serves all the tests of a process."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "These tests need Chromium on PATH. On Debian: apt-get install chromium"
    playwright = sync_playwright().start()
    atexit.register(playwright.stop)
    return playwright.chromium.launch(executable_path=program)


@contextlib.contextmanager
def opened(file, width=WIDE, scheme="light", script=True):
    """Gives the page. On leaving, asserts that it logged no error, raised no dialog and fetched nothing."""
    address, faults = file.resolve().as_uri(), []
    options = {"color_scheme": scheme, "java_script_enabled": script, "offline": True}
    with _chromium().new_page(viewport={"width": width, "height": 900}, **options) as page:
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith(address) or faults.append(request.url))
        page.goto(address)
        yield page
    assert not faults, faults


def assert_accessible(page):
    """No WCAG A or AA violation in what is unfolded, and no sideways scrolling of the page."""
    found = Axe().run(page, options=WCAG).response["violations"]
    violations = [
        (each["id"], each["nodes"][0]["html"], each["nodes"][0]["failureSummary"]) for each in found
    ]
    assert not violations, violations
    overflow = page.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth")
    assert overflow <= 0, f"The page is {overflow} pixels too wide."


def assert_sound(page):
    """Links lead somewhere, and the page is accessible both wide and light, and narrow and dark."""
    dead = (
        "links => links.map(a => a.getAttribute('href')).filter(to => !document.getElementById(to.slice(1)))"
    )
    assert not page.eval_on_selector_all("a[href^='#']", dead)
    for width, scheme in [(NARROW, "dark"), (WIDE, "light")]:
        page.set_viewport_size({"width": width, "height": 900})
        page.emulate_media(color_scheme=scheme)
        assert_accessible(page)


def check(file):
    """Asserts all of the above of one file, and returns its visible text."""
    with opened(file) as page:
        assert_sound(page)
        return page.inner_text("body")
