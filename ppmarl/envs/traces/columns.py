"""Which of a table's columns hold the vehicle, the time and the position."""

import re
import unicodedata
from collections.abc import Sequence

from ppmarl.errors import TaskError

NEEDED = ("vehicle", "time", "latitude", "longitude")
HEMISPHERE = {"latitude": "north_south", "longitude": "east_west"}
# Columns that are read only to be judged by what they hold.
AFTER = {"latitude": "_after_latitude", "longitude": "_after_longitude"}
OTHER_TIME = "_other_time"
# Likeliest first, as `simplified` writes them. A date column completes a time of day.
_USUAL_NAMES = {
    "vehicle": "vehicleid vehicle vehiclevehicleid vehicleref vehiclenumber vehicleno vehid vid "
    "busid bus busnumber taxiid taxi cabid carid truckid deviceid unitid ordem veiculo idveiculo "
    "prefixo placa plate vehiclelabel id",
    "time": "timestamp datetime datahora vehicletimestamp gpstime gpstimestamp recordedattime "
    "recordedat timestamputc datetimeutc timeutc timestampms unixtime epoch tmstmp time hora ts t "
    "fixtime positiontime positiontimestamp locationtime devicetime eventtime gpsdatetime",
    "latitude": "latitude lat vehiclepositionlatitude positionlatitude vehiclelatitude "
    "gpslatitude gpslat latdeg y",
    "longitude": "longitude lon lng long vehiclepositionlongitude positionlongitude "
    "vehiclelongitude gpslongitude gpslon londeg x",
    "date": "date data day",
    "north_south": "northsouth ns nsindicator latns latdir latitudedir latdirection "
    "latitudedirection lathemisphere latitudehemisphere latref latituderef gpslatituderef",
    "east_west": "eastwest ew ewindicator lonew londir longitudedir londirection "
    "longitudedirection lonhemisphere longitudehemisphere lonref longituderef gpslongituderef",
}
_NAMES = {role: names.split() for role, names in _USUAL_NAMES.items()}
_WRAPPERS = re.compile(
    r"^((properties|attributes|geometry|coordinates|coords|position|location|gps|point)\.)+", re.I
)
"""Objects whose keys are a fix's own. Those of a `stop` or a `trip` are not."""
_HEADINGS = {"heading", "bearing", "course", "direction", "dir"}
_SHOWN_COLUMNS = 30


def option(name: str, value: str) -> str:
    """How to give a reading option, to `ppmarl traces` and to the task."""
    return f"--{name.replace('_', '-')} {value} (to train or evaluate, --env-arg {name}={value})"


def simplified(name: str) -> str:
    """Without case, accents, punctuation or a unit in brackets."""
    return re.sub(r"\(.*?\)|\[.*?\]|[\W_]", "", unicodedata.normalize("NFKD", name).casefold())


def usual_name(name: str) -> str:
    return simplified(_WRAPPERS.sub("", name))


def usual_names_in(cells: Sequence[str]) -> int:
    found = set(map(simplified, cells))
    return sum(not found.isdisjoint(names) for names in _NAMES.values())


def find_columns(header: Sequence[str], columns: str | None) -> dict[str, int]:
    """Role -> position. `columns` is role=NAME or role=NUMBER pairs, or a header of its own."""
    given: dict[str, int] = {}
    if columns and "=" in columns:
        given = dict(_chosen(pair, header) for pair in columns.split(","))
    elif columns:
        if len(named := columns.split(",")) > len(header):
            raise TaskError(f"columns lists {len(named)} names, and the file has {len(header)}")
        header = named
    names = ["" if n in given.values() else usual_name(name) for n, name in enumerate(header)]
    found = dict(given)
    for role in _NAMES.keys() - given.keys():
        if name := next((name for name in _NAMES[role] if name in names), None):
            if names.count(name) > 1:
                twins = {n + 1: header[n] for n, each in enumerate(names) if each == name}
                raise TaskError(
                    f"two columns are called {name}, {twins!s:.200}; choose by number with "
                    + option("columns", f"{role}={names.index(name) + 1}")
                )
            found[role] = names.index(name)
    if "time" not in found and "date" in found:
        found["time"] = found.pop("date")
    if missing := [role for role in NEEDED if role not in found]:
        raise TaskError(
            f"no column for the {', '.join(missing)} among {list(header[:_SHOWN_COLUMNS])!s:.600}; "
            "give names or numbers with "
            + option("columns", ",".join(f"{role}=COLUMN" for role in missing))
        )
    if len(set(found.values())) < len(found):
        raise TaskError(f"columns gives one column two roles: {columns}")
    found = {role: found[role] for role in _NAMES if role in found}
    spare = {place: name for place, name in enumerate(names) if place not in found.values()}
    if "time" not in given:
        times = (place for place, name in spare.items() if name in _NAMES["time"])
        found |= {f"{OTHER_TIME}_{place}": place for place in times}
    return found | _unnamed_hemispheres(found, {x for x in spare if spare[x] not in _HEADINGS})


def _unnamed_hemispheres(found: dict[str, int], spare: set[int]) -> dict[str, int]:
    """Each stands just after its coordinate, or both stand after the pair. They come in twos."""
    apart = abs(found["latitude"] - found["longitude"]) > 1
    places = {
        AFTER[axis]: found[axis] + (1 if apart else 2)
        for axis, named in HEMISPHERE.items()
        if named not in found
    }
    return places if spare.issuperset(places.values()) else {}


def _chosen(pair: str, header: Sequence[str]) -> tuple[str, int]:
    word, _, column = (part.strip() for part in pair.partition("="))
    role = next((role for role, names in _NAMES.items() if simplified(word) in names), None)
    if role is None:
        raise TaskError(f"columns has no role {word!r}; the roles are {', '.join(_NAMES)}")
    if column.isdecimal() and 1 <= int(column) <= len(header):
        return role, int(column) - 1
    for spelling in (str.strip, simplified):
        places = [place for place, name in enumerate(header) if spelling(name) == spelling(column)]
        if column and len(places) == 1:
            return role, places[0]
    raise TaskError(
        f"{column!r} is not the name of one column, nor a number from 1 to {len(header)}; "
        f"the columns are {list(header[:_SHOWN_COLUMNS])!s:.600}"
    )
