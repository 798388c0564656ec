"""What the names of folders, columns and people say about a data set."""

import re
import unicodedata

from reidsdk.errors import DatasetError

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("query", "queries", "probe"), "query"),
    **dict.fromkeys(("gallery", "test", "testing"), "gallery"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
}
CAMERA = re.compile(
    r"(cam(era)?|ch(annel)?|view|c)[ _-]?\d.*|(cam(era)?|view)([a-d]|[ _-].+)|\d+(\.\d+){3}.*", re.I
)
DATE = re.compile(r"(19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d.*|\d\d?[-_.]\d\d?[-_.]20\d\d.*")
_WEEKDAY = re.compile(r"(mon|tues|wednes|thurs|fri|satur|sun)day", re.I)
_PLACE_OR_CONTENTS = re.compile(
    r"(.*[ _-])?(entrance|exit|lobby|door|gate|hall|corridor|parking|cctv|camera|day|night"
    r"|morning|evening|seq(uence)?|video|clip|scene|session|batch|part|archive|data(set)?"
    r"|front|back|rear|side|left|right|north|south|east|west|indoors?|outdoors?|street|shop|store"
    r"|office|floor|aisle|room|zone|site|location"
    r"|images|imgs|crops|frames|photos|pictures|detected|labell?ed)[ _-]?\d*",
    re.I,
)
_CLASS_OR_MONTH = re.compile(
    r"(fe)?males?|(wo)?m[ae]n|persons?|people|pedestrians?|pos(itives?)?|neg(atives?)?|background"
    r"|jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?",
    re.I,
)
# One name for many people, as a person who sorts pictures leaves them.
NOBODY = re.compile(
    r"unknown|unsorted|unlabell?ed|others?|misc|junk|distractors?|noise|thumb(nail)?s|backups?",
    re.I,
)


def words(name: str) -> list[str]:
    """The words of `image_train`, `isQuery` or `Camera No.`, in lower case."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_in(name: str) -> str | None:
    """The split that a name such as `mask_train_v2` or `testset` speaks of, if it has just one."""
    found = {SPLITS.get(word.removesuffix("set")) for word in words(name)} - {None}
    if found == {"query", "gallery"}:  # test_query
        return "query"
    return found.pop() if len(found) == 1 else None


def is_camera_or_day(folder: str) -> bool:
    """Whether a folder is surely named after a camera or a day."""
    return any(kind.fullmatch(folder) for kind in (CAMERA, DATE, _WEEKDAY))


def is_no_person(folder: str) -> bool:
    """Whether a folder seems to be named after a split, a camera, a time or its contents."""
    return is_camera_or_day(folder) or bool(
        split_in(folder)
        or _PLACE_OR_CONTENTS.fullmatch(folder)
        or _CLASS_OR_MONTH.fullmatch(folder)
    )


class Spellings:
    """Names that look the same are the same. Two that nearly do may be a slip, or may not."""

    def __init__(self) -> None:
        self._first: dict[str, str] = {}
        self._names: dict[str, str] = {}

    def of(self, text: str, where: object) -> str:
        """The name that `text` spells. Raises if it is nearly an earlier one."""
        if text in self._names:
            return self._names[text]
        name = " ".join(unicodedata.normalize("NFKC", text).split())
        forms = {name.casefold().rstrip(".")}
        if re.fullmatch(r"\d{1,3}([.,' ]\d{3})+", name):  # 7.000 is seven, or seven thousand
            forms |= {re.sub(r"\D", "", name), re.sub(r"[.,]000$", "", name)}
        for form in forms:
            if (earlier := self._first.setdefault(form, name)) != name:
                raise DatasetError(
                    f"{where}: {name!r} differs from the earlier {earlier!r} only in letter case "
                    "or punctuation; spell them alike, or tell them further apart"
                )
        self._names[text] = name
        return name
