"""Keeps the credentials in URLs out of messages, logs and saved state."""

import re

# Every log line is searched with these, so their repeats are bounded to keep the search linear.
# A secret key may hold a slash, so after "user:" a login runs to the next "@", unless it is a port.
_LOGIN = re.compile(r"://(?:[^\s/]{0,8192}@|[^\s/:@]{1,512}:(?!\d+/)[^\s@]{0,512}@)")
_AZURE_CONTAINER = re.compile(r"(?i)(?:abfss?|wasbs?|az)://[\w$-]+@\Z")
_WEB_QUERY = re.compile(r"(?i)(https?://[^\s?]{0,4096}+)\?[^\s'\"]*")
# For a URL with spaces in it, or with another scheme, where a lone "?" belongs to a glob.
_PARAMETERS = re.compile(r"\?[\w.-]++=[^\s'\"]*")


def redact(text: str) -> str:
    """Removes the user, password and query string from a URL, or from each URL in a message."""
    if "://" not in text:
        return text

    def without_login(login: re.Match[str]) -> str:
        is_container = _AZURE_CONTAINER.search(text, max(login.start() - 5, 0), login.end())
        return login[0] if is_container else "://"

    return _PARAMETERS.sub("", _WEB_QUERY.sub(r"\1", _LOGIN.sub(without_login, text)))
