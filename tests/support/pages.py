"""Reads the page of `tokshard report` as a tree, with the standard library's parser."""

from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

from support.command import tokshard


class Page(HTMLParser):
    def __init__(self, output, path):
        super().__init__()
        result = tokshard("report", output, "-o", path)
        assert result.code == 0, result.stderr
        self.path, self.source, self._tree = path, path.read_text("utf-8"), TreeBuilder()
        self.feed(self.source)
        self.root = self._tree.close()

    def handle_starttag(self, tag, attributes):
        self._tree.start(tag, dict(attributes))
        if tag == "meta":
            self._tree.end(tag)

    def handle_endtag(self, tag):
        self._tree.end(tag)

    def handle_data(self, data):
        self._tree.data(data)

    def by_id(self, id):
        return self.root.find(f".//*[@id='{id}']")

    def table(self, id):
        """Its rows without the heading. A cell that holds a whole number gives that number."""
        return [[_value(text_of(cell)) for cell in row] for row in self.by_id(id)[1:]]

    def totals(self):
        return {text_of(name): _value(text_of(value)) for name, value in self.by_id("totals")}


def of_class(element, name):
    return [each for each in element.iter() if name in each.get("class", "").split()]


def text_of(element):
    return "".join(element.itertext()).strip()


def token_ids(element):
    """A token's tooltip is its id."""
    return [int(each.get("title")) for each in element.iter("span") if each.get("title")]


def _value(text):
    return int(text.replace(",", "")) if text.replace(",", "").isdigit() else text
