import re
import runpy

import click
import pytest

from support.manual import PAGES, ROOT, find_command, prose


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    def resolves(path, anchor):
        target = (ROOT / page).parent / path if path else ROOT / page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    assert [link for link in links if not resolves(*link)] == []


@pytest.mark.parametrize("page", PAGES)
def test_commands_in_the_text_exist_with_their_flags(page):
    for span in re.findall(r"`rltrack\s+(\w[^`]*)`", prose(page)):
        command, arguments = find_command(re.sub(r"\\?\|\S*", "", span).split())
        params = command.get_params(click.Context(command))
        known = {flag for param in params for flag in [*param.opts, *param.secondary_opts]}
        assert {word for word in arguments if word.startswith("-")} <= known, span


def test_the_options_page_is_current():
    script = runpy.run_path(ROOT / "scripts/options_page.py")
    stored = script["PAGE"].read_text(encoding="utf-8")
    assert stored == script["render"](), "Run: python scripts/options_page.py"
