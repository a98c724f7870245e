"""The function of enrich.yaml."""

from collections import Counter
from typing import Any


def report(tickets: list[dict[str, Any]], labels: list[dict[str, str]]) -> dict[str, Any]:
    """A map's values come in the order of its items, so the two lists line up."""
    return {
        "by_topic": dict(Counter(label["topic"] for label in labels).most_common()),
        "urgent": [tickets[index]["id"] for index, label in enumerate(labels) if label["urgency"] == "high"],
    }
