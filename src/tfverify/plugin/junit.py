"""Adds to the JUnit file that pytest has written."""

from collections.abc import Callable, Collection
from pathlib import Path
from xml.etree import ElementTree

from tfverify.files import write_atomically
from tfverify.render.junit import add_warnings
from tfverify.render.page import Page
from tfverify.report.redaction import REDACTED

_FIGURES = {"errors", "failures", "skipped", "tests", "time", "timestamp"}


def finish_junit(
    file: Path, page: Page, clean: Callable[[str], str] | None, our_names: Collection[str]
) -> None:
    """With `clean`, all is redacted but the names of our own checks, which hold no path."""
    root = ElementTree.parse(file).getroot()
    for element in root.iter() if clean else ():
        assert clean
        kept = _FIGURES | ({"name", "classname"} if element.get("name") in our_names else set())
        element.text = element.text and clean(element.text)
        for key in element.attrib.keys() - kept:
            element.set(key, REDACTED if key == "hostname" else clean(element.attrib[key]))
    add_warnings(root[0], page)
    write_atomically(file, ElementTree.tostring(root, "utf-8", xml_declaration=True))
