import pytest

from support.inputs import job_for
from tokshard.errors import UsageError
from tokshard.options import values


@pytest.mark.parametrize("parse", [values.share, values.size, values.duration, values.token_count])
@pytest.mark.parametrize(
    "written",
    [
        "1e999",
        "1e999999999",
        "1e-999999999",
        "9" * 400,
        "9" * 5000,
        "1" * 10**5 + "x",
        "nan",
        "1/0",
    ],
    ids=range(8),
)
def test_a_number_without_bounds_is_refused(parse, written):
    with pytest.raises(ValueError, match="such as"):
        parse(written)


@pytest.mark.parametrize("written", [0.005, "0.5%", " 0.5 % ", "5e-3", "1/200", ".005"])
def test_a_share_in_any_spelling(written):
    assert values.share(written) == 0.005


@pytest.mark.parametrize("option", ["text_format", "text_column", "keep", "separator", "eos"])
def test_text_that_is_not_utf8_is_refused(option):
    with pytest.raises(UsageError, match="not valid UTF-8"):
        job_for("a", **{option: "{text}\udcff"})
