"""Search the history for incidents."""

from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from drone_edge.centre.console.history import History
from drone_edge.centre.console.incident_store import WAITING, Incident
from drone_edge.centre.incidents import Verdict

PAGE_SIZE = 50


class Search(BaseModel):
    """A search for the incidents that have all the words of `text`, and began between `since_s` and `until_s`.

    For paging, incidents that began exactly at `until_s` are included if their id is below `before_id`.
    """

    model_config = ConfigDict(allow_inf_nan=False)

    text: str = Field(default="", max_length=200)
    node: str = Field(default="", max_length=200)  # the whole of `site/node`
    verdict: Verdict | Literal["waiting", ""] = ""
    since_s: float = 0
    until_s: float = 1e12
    before_id: int = Field(default=0, ge=0, lt=2**63)

    def page(self, history: History, limit: int = PAGE_SIZE) -> list[Incident]:
        """Return one page of the incidents that it finds, newest first."""
        words = f"{self.text} {self.node}".casefold().split()
        conditions = ["first_s >= ?", "(first_s, id) < (?, ?)", *["instr(words, ?)"] * len(words)]
        values = [self.since_s, self.until_s, self.before_id, *words]
        if self.verdict == "waiting":
            conditions.append(WAITING)
        elif self.verdict:
            conditions.append("verdict = ?")
            values.append(self.verdict)
        if self.node:
            conditions.append("EXISTS (SELECT 1 FROM tracks WHERE incident = incidents.id AND node = ?)")
            values.append(self.node)
        where = " AND ".join(conditions)
        query = f"SELECT id FROM incidents INDEXED BY searched WHERE {where} ORDER BY first_s DESC, id DESC LIMIT ?"
        return history.incidents.get([row[0] for row in history.db.execute(query, (*values, limit))])

    def all(self, history: History) -> Iterator[Incident]:
        """Yield every incident that it finds, newest first."""
        search = self
        while incidents := search.page(history, 500):
            yield from incidents
            search = self.model_copy(update={"until_s": incidents[-1].first_s, "before_id": incidents[-1].id})
