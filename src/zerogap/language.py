"""The language of reports, and the gettext catalogues in `locale/LANGUAGE/*.po`.

A message is a whole sentence or label with named placeholders, so that a translation can reorder
them. The values are put in after the look-up: users' text is never translated or interpreted.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from zerogap.errors import InputError

if TYPE_CHECKING:
    from gettext import NullTranslations

ENGLISH = "en"  # The messages' own language, which needs no catalogue.
CATALOGUES = Path(__file__).with_name("locale")
_current = ContextVar("language", default=ENGLISH)


def languages() -> list[str]:
    return [ENGLISH, *sorted({path.parent.name for path in CATALOGUES.glob("*/*.po")})]


def require_language(language: str) -> None:
    if language != ENGLISH and language not in languages():
        raise InputError(f"language must be one of {', '.join(languages())}; got {language!r}.")


@contextmanager
def in_language(language: str) -> Iterator[None]:
    """Within it, and in this thread alone, messages come in that language."""
    require_language(language)
    token = _current.set(language)
    try:
        yield
    finally:
        _current.reset(token)


def tr(message: str, /, **values: object) -> str:
    """The message in the current language. Without values, any placeholders stay as they are."""
    if (language := _current.get()) != ENGLISH and message:
        message = _catalogue(language).gettext(message)
    return message.format(**values) if values else message


def trn(singular: str, plural: str, count: int, /, **values: object) -> str:
    """Likewise, in the form that suits the placeholder `count`."""
    if (language := _current.get()) == ENGLISH:
        message = singular if count == 1 else plural
    else:
        message = _catalogue(language).ngettext(singular, plural, count)
    return message.format(count=count, **values)


@cache
def _catalogue(language: str) -> "NullTranslations":
    from io import BytesIO

    from babel.messages.mofile import write_mo
    from babel.messages.pofile import read_po
    from babel.support import Translations

    catalogue = Translations()
    for path in sorted((CATALOGUES / language).glob("*.po")):
        write_mo(compiled := BytesIO(), read_po(BytesIO(path.read_bytes())))
        part = Translations(BytesIO(compiled.getvalue()))
        catalogue = part.merge(catalogue)
    return catalogue
