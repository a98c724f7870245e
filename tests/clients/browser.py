"""Drives the web UI in headless Chromium: browser.py URL TOKEN READ_TOKEN. It also opens the gates of the workflow."""

import os
import shutil
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

URL, TOKEN, READ_TOKEN = sys.argv[1:]
MARKUP = '<img src=x onerror="alert(1)"><b id="injected">bold</b>'
expect.set_options(timeout=120_000)


def open_gate(name):
    (Path(os.environ["SCRATCH"]) / name).touch()


def stays_text(part):
    expect(part).to_contain_text(MARKUP)
    assert page.locator("main img, #injected").count() == 0
    assert "864213" not in page.content()


def follow(name):
    page.get_by_role("link", name=name, exact=True).click()


with sync_playwright() as playwright:
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
    page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
    page.set_default_timeout(120_000)
    faults = []
    page.on("pageerror", faults.append)
    page.on("request", lambda request: request.url.startswith(URL) or faults.append(request.url))
    page.on("dialog", lambda dialog: dialog.accept() if dialog.type == "confirm" else faults.append(dialog.message))
    status, panel, main = page.get_by_role("status"), page.locator("aside"), page.locator("main")

    page.goto(URL)
    expect(page.get_by_role("heading", name="Log in")).to_be_visible()
    page.goto(f"{URL}/#token={TOKEN}")
    expect(main).to_contain_text("There are no runs yet")
    assert TOKEN not in page.url

    follow("Start a run")
    expect(main).to_contain_text("<i>Ships</i> it")
    page.get_by_label("text").fill(MARKUP)
    page.get_by_label("big").fill("1.5")
    page.get_by_role("button", name="Start").click()
    expect(main.get_by_role("alert")).to_contain_text("parameter `big`")
    page.get_by_label("big").fill("9007199254740993")
    page.keyboard.press("Enter")

    # By keyboard alone, and with no reload from here on.
    page.get_by_role("link", name="slow: running").focus()
    page.keyboard.press("Enter")
    stays_text(panel)
    page.keyboard.press("Escape")
    expect(page.get_by_role("link", name="slow: running")).to_be_focused()
    follow("draft: completed")
    expect(panel).to_contain_text(f"You said: Say {MARKUP} ***")
    stays_text(panel)
    open_gate("go")
    expect(status).to_have_text("waiting")
    run = page.url

    follow("Inbox 2")
    stays_text(main)
    page.get_by_label("Second").check()
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_label("Answer")).to_have_attribute("type", "password")
    page.get_by_label("Answer").fill("sesame")
    page.get_by_role("button", name="Send").click()
    page.get_by_label("File").set_input_files({"name": "a.txt", "mimeType": "text/plain", "buffer": b"uploaded"})
    page.get_by_role("button", name="Send").click()
    expect(main.get_by_role("button", name="Send")).to_have_count(0)
    page.get_by_role("button", name="Approve").click()
    expect(main).to_contain_text("No run is waiting")
    page.goto(run)
    expect(status).to_have_text("failed")
    follow("each: failed")
    expect(panel).to_contain_text("2/3, 1 failed")
    panel.get_by_role("link", name="each[1]").click()
    expect(panel.get_by_role("heading", name="each[1]")).to_be_visible()
    stays_text(panel)

    open_gate("mended")
    page.get_by_role("button", name="Resume", exact=True).click()
    expect(status).to_have_text("completed")
    page.goto(run.split("?")[0] + "?task=each[0]")
    expect(panel.get_by_role("heading", name="each[0]")).to_be_visible()
    with page.expect_response("**/resume"):
        page.get_by_role("button", name="Resume from this task").click()
    assert (
        page.request.get(
            run.split("?")[0].replace("#", "api") + "?wait=100", headers={"authorization": f"Bearer {TOKEN}"}
        ).status
        == 200
    )
    follow("Close")
    follow("Timeline")
    expect(page.locator(".lane.critical code")).to_have_text(["draft", "slow", "ok", "each"])
    follow("Logs")
    stays_text(main)
    follow("Parameters and outputs")
    expect(main).to_contain_text('"big": 9007199254740993')
    expect(main).to_contain_text('"more": "two uploaded 6"')
    for name, text in [
        ("Runs", "completed"),
        ("Triggers", "POST /api/webhooks/ship/hook"),
        ("Workers", "shell"),
        ("Merge queue", "No changeset"),
        ("Sessions", "draft"),
        ("Statistics", "0.0%"),
    ]:
        follow(name)
        expect(main).to_contain_text(text)

    page.goto(f"{URL}/#token={READ_TOKEN}")
    expect(page.locator("header")).to_contain_text("read only")
    page.goto(run)
    expect(panel).to_contain_text("You said")
    assert page.get_by_role("button", name="Resume").count() == 0
    assert not faults, faults
