"""A page as one self-contained HTML file."""

from tfverify.render import figures
from tfverify.render.page import Page
from tfverify.render.terminal import plain


def as_html(page: Page) -> str:
    import jinja2  # slow to import, and seldom needed

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tfverify.render"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["plain"] = plain
    return environment.get_template("page.html").render(page=page, figures=figures)
