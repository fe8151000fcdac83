"""`tokshard report`: one web page about an output.

Each section of the page has a module that gathers plain values, and `page.html.jinja` lays them
out. Only the template makes markup of users' text, and it escapes all of that text.
"""

from tokshard.inspect.report.page import write_report

__all__ = ["write_report"]
