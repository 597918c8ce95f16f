"""The streams that the cases read. Their events are the same in every run."""

import json
import re
from datetime import UTC, datetime, timedelta, timezone
from random import Random
from typing import Any

Event = dict[str, Any]

START = 1_715_947_200_000
SETTINGS: Event = {"time": {"field": "ts"}, "watermark": {"delay": "5s"}}

DECLARED = {"code": "STRING", "weight": "DOUBLE", "due": "TIMESTAMP(3)"}
OWN_SETTINGS: dict[str, Event] = {
    "values": {"columns": [{"name": "flag", "type": "BOOLEAN"}]},
    "ledger": {
        "columns": [
            {"name": "version", "type": "STRING"},
            {"name": "coins", "type": "DECIMAL(38, 18)"},
        ]
    },
    "untidy": {
        "time": {"field": "ts", "format": "%d/%m/%Y %H:%M:%S", "timezone": "Europe/Berlin"},
        "columns": [{"name": name, "type": kind} for name, kind in DECLARED.items()],
    },
}


def clicks() -> list[Event]:
    """Some are late. Steps of a whole second move Flink's watermark at once, not on a timer."""
    random = Random(1)

    def click(millis: int) -> Event:
        event = {
            "ts": START + millis,
            "page": random.choice(["/a", "/b", "/c", "/d", None]),
            "user": {"id": random.randrange(12), "plan": random.choice(["free", "paid"])},
            "amount": random.choice([None, 0, *(random.randrange(9000) / 100 for _ in range(6))]),
            "items": random.randrange(4),
        }
        return {name: value for name, value in event.items() if value is not None}

    lags = [0, 0, 0, 1, 2, 3, 4, 9, 14]
    usual = [click(1000 * (second - random.choice(lags))) for second in range(180)]
    # A window that ends at 200 s is open 1 ms before the watermark reaches that, and one that ends
    # at 220 s is closed when it does. Then come two with no time that can be read.
    edges = [click(millis) for millis in (195_000, 204_999, 199_000, 215_000, 225_000, 219_000)]
    return [*usual, *edges, {"page": "/a"}, {"ts": 5, "page": "/a"}]


def orders() -> list[Event]:
    """None is late, since with two inputs Flink's timing would decide which. Some come twice."""
    random = Random(2)
    events = []
    for number in range(120):
        millis = START + 1000 * number + random.randrange(4000)
        order = {"id": number if number % 17 else None, "shop": random.choice("xyz")}
        events.append({"ts": iso(millis, UTC), **order, "price": random.randrange(1, 9000) / 100})
    return [
        copy for number, event in enumerate(events) for copy in [event] * (1 + (number % 9 == 0))
    ]


def payments() -> list[Event]:
    random = Random(3)
    paid = [(number, 1000 * number + random.randrange(16_000)) for number in range(0, 130, 2)]
    return [
        {"ts": (START + millis) / 1000, "order_id": number, "paid": random.randrange(50)}
        for number, millis in sorted(paid, key=lambda payment: payment[1])
    ]


def readings() -> list[Event]:
    """Every 47 minutes over the change to summer time in Europe, in each spelling of `auto`."""
    events = []
    for number in range(330):
        millis = 1_711_400_000_123 + number * 2_820_000
        zone = timezone(timedelta(minutes=(0, 120, -210)[number % 3]))
        spellings = [iso(millis, zone), iso(millis, UTC)[:19].replace("T", " "), str(millis * 1000)]
        day_first = datetime.fromtimestamp(millis / 1000, UTC).strftime("%d/%m/%Y %H:%M:%S.%f")
        day_first = re.sub(r"(?<![\d.])0", "", day_first) if number % 2 else day_first
        events.append({"ts": spellings[number // 3 % 3], "day_first": day_first, "v": number})
    return events


def values() -> list[Event]:
    """Arguments for the functions: the usual, the edges, and none at all."""
    names = ["ts", "s", "w", "n", "m", "x", "d", "t", "yes", "tags", "doc", "spelled", "status"]
    rows: list[list[Any]] = [
        [START + 250, "tide gate-42", "e", 3, 2, 2.675, 0.1234567891234, "2024-05-17T11:59:58.250Z",
         True, ["a", "b"], '{"a": ["x", "y"], "b": null}', "10", "timeout"],
        [START + 999, " It's 50%_a\\b ", "%", -7, 3, -1.5, -2.5e-12, "2024-01-31 00:00:00",
         False, [], '{"a": 1}', "2.5", "200"],
        [START + 1000, "", "", 0, 0, 0, 1e-15, "1999-12-26T23:59:59.001Z",
         True, ["b", None], "no json", "-3", "true"],
        [START + 2000, "a,b,,c", ",", 120, -1, 1299.5, 700.0000000001, "2021-01-03T00:30:00+02:00",
         False, ["c"], "[]", "0", "500"],
        [START + 3000],
    ]  # fmt: skip
    flags = [1, 0, True, "False", None]
    return [
        {"id": number, "flag": flags[number], **dict(zip(names, row, strict=False))}
        for number, row in enumerate(rows)
    ]


def untidy() -> list[Event]:
    """Numbers in quotes, missing markers, ids of two kinds, flat names and times with no offset."""
    random = Random(4)
    prices = ["99.50", "100.00", "9", "-3", "1e3", "-", "NA", "NaN", ""]
    events = []
    for number in range(60):
        shown = datetime(2024, 5, 17, 14, 0) + timedelta(seconds=number)
        later = shown + timedelta(minutes=random.randrange(900))
        service = {"service.name": random.choice("ab"), "tags": {"http.status": number % 3}}
        events.append({
            "ts": f"{shown:%d/%m/%Y %H:%M:%S}",
            "id": random.choice([number % 4, str(number % 4)]),
            "order": str(number),
            "price": prices[number // 20 * 2 :][number % 5 if number < 55 else 0],
            "quoted": f"{random.randrange(20_000) / 100:.2f}",
            "code": str(random.randrange(200)),
            "weight": random.choice([1.5, 2, "NaN", "-"]),
            "arrived": f"{later:%Y-%m-%d %H:%M:%S}",
            "due": f"{later:%Y-%m-%d %H:%M:%S}",
            "day": f"{later:%Y-%m-%d}",
            **(service if number % 7 else {"service": {"name": "c"}}),
        })  # fmt: skip
    return events


def ledger() -> list[Event]:
    """Numbers that no double holds as they are written, and the times of .NET and spreadsheets."""
    random = Random(5)
    return [
        {
            "ts": START + 1000 * number,
            "version": verbatim(random.choice(["1.1", "1.10", "1.2", "1.20"])),
            "coins": verbatim(
                f"{random.randrange(-(10**9), 10**12)}.{random.randrange(10**18):018}"
            ),
            "lots": random.randrange(-3, 5000),
            "rate": random.randrange(1000) / 100,
            "ticks": (START + 1000 * number + 62_135_596_800_000) * 10_000,
            "days": 45429.25 + number / 8,
        }
        for number in range(30)
    ]


def verbatim(number: str) -> str:
    """Stands for a JSON number that `to_json` spells just so."""
    return f"\0{number}\0"


def to_json(value: Any) -> str:
    return re.sub(r'"\\u0000([-+.\deE]+)\\u0000"', r"\1", json.dumps(value))


def iso(millis: int, zone: timezone) -> str:
    instant = datetime.fromtimestamp(0, zone) + timedelta(milliseconds=millis)
    return instant.isoformat(timespec="milliseconds").replace("+00:00", "Z")


MAKERS = [clicks, orders, payments, readings, values, untidy, ledger]
STREAMS = {make.__name__: make() for make in MAKERS}
