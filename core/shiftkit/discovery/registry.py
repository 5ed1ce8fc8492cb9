"""The directory of known plugins. It tells where a name comes from, and never installs."""

import re
import tomllib
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from shiftkit.errors import ShiftkitError

SHIPPED = Path(__file__).parents[1] / "registry.toml"
PACKAGE_NAME = r"^[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$"


class Entry(BaseModel):
    # A newer copy may have keys that this version does not know.
    model_config = ConfigDict(extra="ignore", frozen=True, defer_build=True)

    name: str
    distribution: str = Field(pattern=PACKAGE_NAME)
    extra: str | None = Field(None, pattern=PACKAGE_NAME)
    summary: str = ""
    paper: str | None = None
    parts: list[str] = []
    recipes: list[str] = []

    @property
    def install(self) -> str:
        wanted = f"'{self.distribution}[{self.extra}]'" if self.extra else self.distribution
        return f"pip install {wanted}"


def known_plugins(copy: Path | None = None) -> dict[str, Entry]:
    """The entries of the registry that ships with shiftkit, or of another copy."""
    path = copy or SHIPPED
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise ShiftkitError(f"there is no registry file {path}. Check the path.") from None
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise ShiftkitError(f"{path} is not TOML in UTF-8: {error}.") from None
    entries = {}
    for name, table in tables.items():
        try:
            if isinstance(table, dict):
                entries[name] = Entry.model_validate(table | {"name": name})
        except ValidationError as error:
            fault = error.errors()[0]
            raise ShiftkitError(f"{path}: {name}.{fault['loc'][0]}: {fault['msg']}.") from None
    return entries


def entry_with(section: str, name: str) -> Entry | None:
    """The known plugin that has `name` among its "parts" or "recipes"."""
    entries = known_plugins().values()
    return next((each for each in entries if name in getattr(each, section, ())), None)


def matches(query: str, text: str) -> bool:
    """Whether each word of the query begins a word of the text, in any case and order."""
    words = re.findall(r"[^\W_]+", text.casefold())
    wanted = re.findall(r"[^\W_]+", query.casefold())
    return all(any(word.startswith(each) for word in words) for each in wanted)
