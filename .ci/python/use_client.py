"""Registers a query, posts events and reads typed results, through the generated client."""

import os
import sys
from datetime import UTC, datetime

from tidegate_client import AuthenticatedClient, models
from tidegate_client.api.queries import get_query, put_query
from tidegate_client.api.results import get_results
from tidegate_client.api.streams import append_events

token = os.environ["TIDEGATE_TOKEN"]
client = AuthenticatedClient(sys.argv[1], token=token, raise_on_unexpected_status=True)

spec = models.QuerySpec(
    from_="python_clicks",
    time=models.TimeSpec(field="ts"),
    watermark=models.WatermarkSpec(delay="10s"),
    window=models.WindowSpec(type_=models.WindowKind.TUMBLING, size="1m"),
    group_by=["page"],
    select=models.QuerySpecSelectType0.from_dict({"n": "count(*)"}),
)
query = put_query.sync("from_python", client=client, body=spec)
assert isinstance(query, models.Query) and query.state == "running", query

events = [
    models.JsonObject.from_dict({"ts": f"2024-01-01T{time}Z", "page": "/a"})
    for time in ["00:00:40", "00:00:05", "00:01:15"]
]
appended = append_events.sync("python_clicks", client=client, body=events)
assert isinstance(appended, models.Appended) and appended.accepted == 3, appended

page = get_results.sync("from_python", client=client)
assert isinstance(page, models.ResultPage), page
[result] = page.results
assert result.window is not None and result.row is not None and result.final, result
assert result.window.end == datetime(2024, 1, 1, 0, 1, tzinfo=UTC), result
assert result.row.to_dict() == {"page": "/a", "n": 2}, result

missing = get_query.sync("missing", client=client)
assert isinstance(missing, models.Problem) and missing.code == "query_not_found", missing

print("the Python client read a closed window")
